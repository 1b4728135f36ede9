import json
import signal

import pytest
import torch
from tqdm.auto import tqdm

import narrowcast
from tests.cli.checkpoints import files_in, write_checkpoint


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    names = ["self_attn.o_proj", "mlp.down_proj", "mlp.experts.0.down_proj", "mlp.fc1"]
    weights = {f"layers.0.{name}.weight": torch.randn(64, 128).bfloat16() for name in names}
    write_checkpoint(tmp_path / "m", weights, model_type="qwen3_moe")
    return tmp_path / "m"


def test_it_writes_and_reports_what_the_cli_does(cli, model, tmp_path, capsys):
    options = "--scheme=nvfp4", "--scheme=self_attn=int8-channel", "--weights-only", "--ignore=fc1"
    wanted = json.loads(cli("quantize", model, "-o", "cli", *options, "--json").stdout)
    cli("dequantize", "cli", "-o", "cli-back", "--to=float16")
    schemes = {"*": "nvfp4", "self_attn": "int8-channel"}
    with pytest.warns(narrowcast.LoaderWarning, match="transformers cannot load"):
        summary = narrowcast.quantize_checkpoint(
            model, tmp_path / "q", schemes, weights_only=True, ignore="fc1", progress=True
        )
    assert "%|" in capsys.readouterr().err
    narrowcast.dequantize_checkpoint(tmp_path / "q", tmp_path / "back", torch.float16)
    assert files_in(tmp_path / "q") == files_in(tmp_path / "cli")
    assert files_in(tmp_path / "back") == files_in(tmp_path / "cli-back")
    for key in ("layers", "skipped", "warnings", "bytes_after"):
        assert summary[key] == wanted[key]


def test_ctrl_c_stops_a_run_that_then_goes_on(model, tmp_path, monkeypatch, request):
    # A shell starts background jobs with SIGINT ignored, and Python leaves it so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with monkeypatch.context() as patch:
        patch.setattr(tqdm, "update", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            narrowcast.quantize_checkpoint(model, tmp_path / "q", "mxfp4")
    assert not (tmp_path / "q/config.json").exists()
    narrowcast.quantize_checkpoint(model, tmp_path / "q", "mxfp4")
    narrowcast.quantize_checkpoint(model, tmp_path / "fresh", "mxfp4")
    assert files_in(tmp_path / "q") == files_in(tmp_path / "fresh")


def test_mistakes_are_named(model, tmp_path):
    for arguments, cause in [
        ({"scheme": "int8"}, "is one of fp8-channel"),
        ({"scheme": "mxfp4", "ignore": 3}, "ignore must be"),
        ({"scheme": "mxfp4", "device": "tpu"}, "auto, gpu or cpu"),
    ]:
        with pytest.raises(narrowcast.InvalidArgumentError, match=cause):
            narrowcast.quantize_checkpoint(model, tmp_path / "q", **arguments)
    with pytest.raises(narrowcast.Error, match="hf download org/model"):
        narrowcast.quantize_checkpoint("org/model", tmp_path / "q", "mxfp4")
