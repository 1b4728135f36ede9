import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch

import narrowcast
from narrowcast._models.blocks import BlockModel
from narrowcast._models.compress import run
from narrowcast._models.compress.saved import resuming
from narrowcast._models.compress.stages import Stage, find_stages
from narrowcast._models.loading import ModelFolder
from tests.cli.checkpoints import files_in, tensors_in
from tests.python.models.support import (
    SMALL_RUN,
    TOKENS,
    Killed,
    edit_weights,
    kill_after,
    logits_in_transformers,
    save_small,
    save_with_tokenizer,
)

FLAGS = [f"--{name}={value}" for name, value in SMALL_RUN.items()]


def divergence(other):
    return narrowcast.evaluate("m", other, data="text", length=96)["kl"]


ATTENTION = Stage([f"self_attn.{part}_proj" for part in "qkv"])
GATED = Stage(["mlp.gate_proj", "mlp.up_proj"])
OUTPUTS = ("self_attn.o_proj", "input_layernorm"), ("mlp.down_proj", "post_attention_layernorm")


@pytest.mark.parametrize(
    ("name", "config", "factor"),
    # Gemma normalizes each output before it adds it, so no layer can cancel the stream's error.
    [("llama", {}, 1), ("granite", {"residual_multiplier": 0.25}, 0.25), ("gemma2", {}, None)],
)
def test_it_finds_the_order_of_layers_and_those_that_add_to_the_stream(
    tmp_path, name, config, factor
):
    save_small(tmp_path / "m", name, **config)
    with torch.no_grad():
        model = BlockModel(ModelFolder(tmp_path / "m"), "cpu", True, tmp_path)
        call = model.start(TOKENS, with_head=False).call
        with model.resident(call.name) as block:
            stages = find_stages(block, call, TOKENS.numel())
    first, second = (Stage([n], stream, factor) if factor else Stage([n]) for n, stream in OUTPUTS)
    assert stages == [ATTENTION, first, GATED, second]


@pytest.mark.usefixtures("quick_samples")
@pytest.mark.parametrize(
    ("name", "scheme", "loader"),
    [
        ("llama", "nvfp4", None),
        ("phi3", "int4-group32-asym", None),
        ("gpt_neox", "int4-group64", None),
        ("llava", "mxfp4", "transformers"),
        ("mixtral", "mxfp4", "transformers"),
        ("granitemoe", "nvfp4", "vllm"),
        ("llama4_text", "mxfp4", "transformers"),
        ("gpt_oss", "mxfp4", "transformers"),
    ],
)
def test_every_layer_is_rounded_and_it_is_closer_than_calibration(
    calibrate, tmp_path, name, scheme, loader
):
    save_with_tokenizer(name, tmp_path / "m")
    summary = narrowcast.compress("m", "q", scheme, loaders=loader, **SMALL_RUN)
    assert [note for note in summary["notes"] if "without the samples" in note] == []
    calibrate("--text=text")
    narrowcast.quantize_checkpoint("m", "calibrated", scheme, loaders=loader, calibration="c")
    assert divergence("q") < 0.8 * divergence("calibrated")
    ours, usual = (tensors_in(tmp_path / folder) for folder in ("q", "calibrated"))
    assert {k: (v.dtype, v.shape) for k, v in ours.items()} == {
        k: (v.dtype, v.shape) for k, v in usual.items()
    }
    assert all(torch.equal(ours[key], usual[key]) for key in ours if "global_scale" in key)
    assert files_in(tmp_path / "q").keys() == {"README.md", *files_in(tmp_path / "calibrated")}


@pytest.mark.usefixtures("quick_samples")
@pytest.mark.parametrize(
    "scheme", ["nvfp4", "int4-group32-asym", "fp8-block", "int8-channel", ["mxfp4", "*down*=mxfp8"]]
)
def test_transformers_loads_the_weights_that_later_layers_were_aimed_with(
    text, tmp_path, monkeypatch, scheme
):
    save_with_tokenizer("llama", tmp_path / "m")
    rounded, usual = {}, run.BlockRounder.run

    def keep(self, *arguments):
        usual(self, *arguments)
        rounded.update(self._block.state_dict(prefix=f"{self._name}."))

    monkeypatch.setattr(run.BlockRounder, "run", keep)
    narrowcast.compress("m", "q", scheme, weights_only=True, loaders="transformers", **SMALL_RUN)
    original = logits_in_transformers(tmp_path / "m")
    edit_weights(tmp_path / "m", lambda all: all | rounded)
    wanted, got = (logits_in_transformers(tmp_path / folder) for folder in ("m", "q"))
    assert (got - wanted).norm() < 0.02 * wanted.norm()
    assert (got - wanted).norm() < (got - original).norm()


def test_an_expert_that_no_token_reaches_is_fitted_to_the_layers_tokens(
    text, tmp_path, quick_samples
):
    save_with_tokenizer("gpt_oss", tmp_path / "m")
    usual = tensors_in(tmp_path / "m")

    def route(first):
        """To the two experts from `first` on."""
        bias = torch.tensor([1e3 * (first <= expert < first + 2) for expert in range(4)])
        return lambda all: all | {k: bias.to(v) for k, v in usual.items() if "router.bias" in k}

    edit_weights(tmp_path / "m", route(0))
    narrowcast.compress("m", "q", "mxfp4", loaders="transformers", **SMALL_RUN)
    narrowcast.quantize_checkpoint("m", "searched", "mxfp4", loaders="transformers", search=True)
    for folder in ("m", "q", "searched"):
        edit_weights(tmp_path / folder, route(2))
    assert divergence("q") < 0.8 * divergence("searched")


def test_equal_blocks_are_told_apart_and_layers_outside_them_are_named(
    text, tmp_path, quick_samples
):
    save_small(tmp_path / "m", num_hidden_layers=2)
    edit_weights(tmp_path / "m", lambda all: {k: all[k.replace(".1.", ".0.")].clone() for k in all})
    summary = narrowcast.compress(
        "m", "q", "nvfp4", include="lm_head", loaders="transformers", **SMALL_RUN
    )
    assert "1 of 15 matrices, such as 'lm_head.weight'" in summary["notes"][-1]
    # The first layer's inputs are exact, so it alone is rounded as it is in a model of one block.
    save_small(tmp_path / "one")
    edit_weights(tmp_path / "one", lambda all: {k: tensors_in(tmp_path / "m")[k] for k in all})
    narrowcast.compress("one", "q-one", "nvfp4", **SMALL_RUN)
    both, one = tensors_in(tmp_path / "q"), tensors_in(tmp_path / "q-one")
    name = "model.layers.{}.self_attn.q_proj.weight_packed"
    assert [torch.equal(both[name.format(n)], one[name.format(0)]) for n in (0, 1)] == [True, False]


def test_it_ends_with_the_figures_of_samples_that_it_did_not_see(llama, command, monkeypatch):
    seen, usual = [], BlockModel.start

    def start(self, ids, with_head):
        seen.extend((with_head, tuple(row)) for row in ids.tolist())
        return usual(self, ids, with_head)

    monkeypatch.setattr(BlockModel, "start", start)
    summary = json.loads(
        command("compress", "m", "-o", "q", "--scheme=nvfp4", *FLAGS, "--json").out
    )
    fitted, held_out = ({row for head, row in seen if head == wanted} for wanted in (False, True))
    text, starts = set(map(tuple, TOKENS.tolist())), {row for row in fitted if len(row) == 8}
    fitted -= starts
    assert (len(fitted & text), len(fitted - text), held_out) == (7, 4, text - fitted)
    assert len(starts) == 12
    assert starts < {row[at : at + 8] for row in fitted for at in range(96)}
    assert summary["calibration_tokens"] == 11 * 96
    Path("held").write_text(" ".join(map(str, *held_out)))
    assert summary["evaluation"] == narrowcast.evaluate("m", "q", data="held", length=96)

    seen.clear()
    table = command("compress", "m", "-o", "own", "--scheme=nvfp4", "--samples=9", "--length=8").out
    fitted, held_out = ({row for head, row in seen if head == wanted} for wanted in (False, True))
    assert (len(fitted), len(held_out - fitted)) == (9, 1)
    assert "On 7 tokens of text that the original model sampled" in table


def test_after_a_kill_it_goes_on_to_the_same_bytes(text, tmp_path, monkeypatch, capsys):
    save_small(tmp_path / "m", num_hidden_layers=2)
    options = SMALL_RUN | {"length": 32}
    narrowcast.compress("m", "whole", "nvfp4", **options)
    # Each run but the first has the samples, and this one is killed inside a group of layers.
    with monkeypatch.context() as patch:
        kill_after(patch, 1 + 9)
        with pytest.raises(Killed):
            narrowcast.compress("m", "q", "nvfp4", **options)
    assert os.listdir("q") == [".narrowcast-partial"]  # noqa: PTH208
    with monkeypatch.context() as patch:
        kill_after(patch, 7)
        patch.setattr(run, "evaluate_on", Mock(side_effect=Killed))
        with pytest.raises(Killed):
            narrowcast.compress("m", "q", "nvfp4", **options)
    assert "9 of 14 matrices were rounded by an interrupted run" in capsys.readouterr().err
    assert os.listdir("q") == [".narrowcast-partial"]  # noqa: PTH208
    kill_after(monkeypatch, 0)
    narrowcast.compress("m", "q", "nvfp4", **options)
    assert files_in(tmp_path / "q") == files_in(tmp_path / "whole")


@pytest.mark.parametrize("change", ["seed", "text", "weights", "scheme"])
def test_what_a_run_with_other_inputs_left_is_not_used(
    llama, text, tmp_path, monkeypatch, quick_samples, change
):
    with monkeypatch.context() as patch:
        kill_after(patch, 5)
        with pytest.raises(Killed):
            narrowcast.compress("m", "q", "nvfp4", **SMALL_RUN)
    if change == "text":
        text.write_text(text.read_text().replace("11", "12"))
    if change == "weights":
        edit_weights(llama, lambda all: {name: -tensor for name, tensor in all.items()})
    for output in ("q", "fresh"):
        scheme = "mxfp4" if change == "scheme" else "nvfp4"
        narrowcast.compress("m", output, scheme, seed=int(change == "seed"), **SMALL_RUN)
    assert files_in(tmp_path / "q") == files_in(tmp_path / "fresh")


def test_a_saved_matrix_in_another_form_is_never_written(llama, text, monkeypatch, quick_samples):
    # Fused layers then disagree.
    monkeypatch.setattr(run.SavingRounder, "global_scale", lambda _, m, __: m.step.index + 1.0)
    with pytest.raises(narrowcast.InvalidArgumentError, match="does not hold it in nvfp4"):
        narrowcast.compress("m", "q", "nvfp4", **SMALL_RUN)
    assert not Path("q/config.json").exists()


def test_two_runs_cannot_share_an_output(llama, text, tmp_path):
    with (
        resuming(tmp_path / "q/.narrowcast-partial", "other"),
        pytest.raises(ValueError, match="another run is writing to 'q'"),
    ):
        narrowcast.compress("m", "q", "nvfp4", **SMALL_RUN)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"scheme": "nvfp5"}, "nvfp5"),
        ({"model": "missing"}, "there is no folder 'missing'"),
        ({"output": "m"}, "already holds files"),
        ({"data": "missing"}, "No such file"),
        ({"samples": 0}, "samples must be a whole number"),
        ({"length": 2.5}, "length must be a whole number"),
        ({"data": None, "field": "text"}, "field needs data"),
        ({"device": "tpu"}, "auto, gpu, cpu"),
        ({"scheme": ["nvfp4", "mxfp4"]}, "only one `scheme`"),
    ],
)
def test_bad_input_is_refused_before_the_weights_are_loaded(
    llama, text, tmp_path, monkeypatch, changes, cause
):
    monkeypatch.setattr(ModelFolder, "load_placed", lambda *_, **__: pytest.fail("it loaded them"))
    before = set(tmp_path.rglob("*"))
    with pytest.raises((narrowcast.Error, OSError, ValueError), match=cause):
        narrowcast.compress(
            **{"model": "m", "output": "q", "scheme": "nvfp4"} | SMALL_RUN | changes
        )
    assert set(tmp_path.rglob("*")) == before


def test_a_model_that_cannot_run_is_refused_and_leaves_nothing(llama, text, tmp_path):
    edit_weights(llama, lambda all: {k: v for k, v in all.items() if k != "model.norm.weight"})
    with pytest.raises(ValueError, match="lacks 1 of the model's weights"):
        narrowcast.compress("m", "new/q", "nvfp4", **SMALL_RUN)
    assert not Path("new").exists()


def test_a_form_that_a_loader_would_misread_is_refused_with_a_command_that_works(
    command, tmp_path, quick_samples
):
    save_with_tokenizer("granitemoe", tmp_path / "m")
    with pytest.raises(SystemExit) as stop:
        command("compress", "m", "-o", "a b", "--scheme=nvfp4", *FLAGS)
    assert not Path("a b").exists()
    program, *words = shlex.split(stop.value.code.splitlines()[-1])
    assert (program, set(FLAGS) < set(words)) == ("narrowcast", True)
    command(*words)
    assert json.loads(Path("a b/config.json").read_text())["quantization_config"]["narrowcast"][
        "compressed"
    ]


def test_a_hub_name_is_downloaded_unless_a_folder_has_it(llama, text, monkeypatch, quick_samples):
    def download(name, **_):
        return {"maker/model": llama}[name]

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    narrowcast.compress("maker/model", "maker/local", "nvfp4", **SMALL_RUN)
    assert divergence("maker/local") > 0
    with pytest.raises(ValueError, match="no folder 'maker/other', and the Hugging Face Hub gave"):
        divergence("maker/other")


def test_the_cli_hands_over_to_the_package_or_says_how_to_install_it(build_dir, root, tmp_path):
    def cli(*words):
        environment = {"PATH": str(tmp_path), "PYTHONPATH": str(root / "client/python")}
        command = [build_dir / "bin/narrowcast", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    for name in ("compress", "evaluate"):
        assert f"  {name} " in cli("--help").stdout
        missing = cli(name, "model")
        assert (missing.returncode, "pip install '.[calibrate]'" in missing.stderr) == (1, True)
        script = tmp_path / f"narrowcast-{name}"
        script.write_text(
            f"#!{sys.executable}\nfrom narrowcast._models.{name}.__main__ import main\nmain()"
        )
        script.chmod(0o755)
        assert cli(name, "--help").stdout.startswith(f"usage: narrowcast {name} ")
        assert cli(name, "--samples=0").returncode == 2
