import ast
import json
import re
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


def test_it_writes_and_reports_what_the_cli_does(cli, model, tmp_path, capsys, caplog):
    options = "--scheme=nvfp4", "--scheme=self_attn=int8-channel", "--weights-only", "--ignore=fc1"
    options += "--ignore=typo", "--for=vllm"
    wanted = json.loads(cli("quantize", model, "-o", "cli", *options, "--json").stdout)
    cli("dequantize", "cli", "-o", "cli-back", "--to=float16")
    summary = narrowcast.quantize_checkpoint(
        model,
        tmp_path / "q",
        {"*": "nvfp4", "self_attn": "int8-channel"},
        weights_only=True,
        ignore=["fc1", "typo"],
        loaders="vllm",
        progress=True,
    )
    assert "'typo' matches no tensor" in caplog.text
    assert "%|" in capsys.readouterr().err
    narrowcast.dequantize_checkpoint(tmp_path / "q", tmp_path / "back", torch.float16)
    assert files_in(tmp_path / "q") == files_in(tmp_path / "cli")
    assert files_in(tmp_path / "back") == files_in(tmp_path / "cli-back")
    assert str(summary["skipped"]) == str(wanted["skipped"]).replace("--ignore", "`ignore`")
    for key in ("layers", "loaders", "notes", "bytes_after"):
        assert summary[key] == wanted[key]


@pytest.mark.parametrize("model_type", ["qwen3_moe", "novel"])
def test_a_refusal_names_arguments_that_work(model, tmp_path, model_type):
    (model / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(narrowcast.Error, match="Nothing was written") as refusal:
        narrowcast.quantize_checkpoint(model, tmp_path / "q", "nvfp4")
    assert "--" not in str(refusal.value)
    ways = re.findall(r"^  (scheme=.*)", str(refusal.value), re.M)
    assert len(ways) == 2
    for number, way in enumerate(ways):
        keywords = {
            k.arg: ast.literal_eval(k.value) for k in ast.parse(f"f({way})").body[0].value.keywords
        }
        assert keywords.get("untested", False) == (model_type == "novel")
        assert narrowcast.quantize_checkpoint(model, tmp_path / str(number), **keywords)["loaders"]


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
        ({"scheme": "int8"}, "is one of int8-channel"),
        ({"scheme": "mxfp4", "ignore": 3}, "ignore must be"),
        ({"scheme": "mxfp4", "device": "tpu"}, "auto, gpu or cpu"),
    ]:
        with pytest.raises(narrowcast.InvalidArgumentError, match=cause):
            narrowcast.quantize_checkpoint(model, tmp_path / "q", **arguments)
    with pytest.raises(narrowcast.Error, match="hf download org/model"):
        narrowcast.quantize_checkpoint("org/model", tmp_path / "q", "mxfp4")


@pytest.mark.parametrize("scheme", ["nvfp4", "int4-group32-asym", "fp8-channel"])
def test_a_server_writes_the_same_checkpoint(client, tmp_path, scheme):
    write_checkpoint(tmp_path / "m", {"a.weight": torch.randn(64, 128), "b": torch.randn(7)})
    summaries = []
    for name, device in (("here", "cpu"), ("served", client)):
        quantized = tmp_path / name / "q"
        summaries.append(
            narrowcast.quantize_checkpoint(tmp_path / "m", quantized, scheme, device=device)
        )
        narrowcast.dequantize_checkpoint(quantized, tmp_path / name / "back", device=device)
    assert files_in(tmp_path / "served") == files_in(tmp_path / "here")
    assert summaries[0]["layers"] == summaries[1]["layers"]
    with (
        narrowcast.Client(f"unix:{tmp_path}/none", max_attempts=1) as absent,
        pytest.raises(narrowcast.UnavailableError, match="no server answers"),
    ):
        narrowcast.quantize_checkpoint(tmp_path / "m", tmp_path / "q", scheme, device=absent)
