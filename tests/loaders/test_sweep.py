"""The sweep sees the faults that it is there to find, and the table is what it finds today."""

import json
import re
from importlib.metadata import version
from itertools import cycle

import pytest
from safetensors.torch import load_file, save_file

from sweep import jobs
from sweep.models import CLASS_NAMES, TEXT_GENERATORS, output_of
from sweep.program import FAMILIES, RefusedError
from sweep.table import Table, verdict_of
from sweep.trial import Verdict, distance

TABLE = Table.read()
ROWS = {name: row for name, row in TABLE.architectures.items() if "transformers" in row}


def drop_global_scale(tensors, config):
    tensors["model.layers.1.mlp.up_proj.weight_global_scale"].fill_(1)


def lose_a_layer(tensors, config):
    config["config_groups"]["group_0"]["targets"] = [r"re:.*(self_attn.*|up_proj|gate_proj)$"]


def rename_a_layer(tensors, config):
    config["config_groups"]["group_0"]["targets"] = [r"re:.*(?<!1\.self_attn\.v_proj)(?<=proj)$"]


@pytest.mark.parametrize(
    ("scheme", "fault"),
    [("nvfp4", drop_global_scale), ("mxfp4", lose_a_layer), ("fp8-channel", rename_a_layer)],
)
def test_a_planted_fault_is_seen(trial, cli, tmp_path, scheme, fault):
    llama, quantized, copy = trial("llama"), tmp_path / "q", tmp_path / "copy"
    cli("quantize", llama.tiny.folder, "-o", quantized, f"--scheme={scheme}")
    cli("dequantize", quantized, "-o", copy)
    tolerance = llama.tolerance(activations=scheme == "fp8-channel")
    assert llama.compare(quantized, copy, tolerance).verdict == Verdict.RIGHT

    tensors = load_file(quantized / "model.safetensors")
    config = json.loads((quantized / "config.json").read_text())
    fault(tensors, config["quantization_config"])
    save_file(tensors, quantized / "model.safetensors", {"format": "pt"})
    (quantized / "config.json").write_text(json.dumps(config))
    assert llama.compare(quantized, copy, tolerance).verdict == Verdict.WRONG
    # vLLM is judged by its output alone, so that must show the fault too.
    output = output_of(llama.tiny.kind.from_pretrained(quantized), llama.tiny.inputs)
    assert distance(output, llama.plain_output(copy)) > tolerance


def test_the_table_is_of_the_installed_transformers():
    assert TABLE.versions["transformers"] == version("transformers"), "run ./dev sweep transformers"
    assert TABLE.architectures.keys() <= CLASS_NAMES.keys()


@pytest.mark.parametrize("name", ["hy_v3", "gpt_bigcode"])
def test_the_sweep_finds_what_the_table_says(program, name):
    found = jobs.in_transformers(program, name)["row"]
    assert found == {key: value for key, value in ROWS[name].items() if key != "vllm"}


def sample():
    """One architecture in twelve, each in the next family."""
    names = sorted(ROWS, key=lambda name: (name not in TEXT_GENERATORS, name))[::12]
    return [*zip(names, cycle(FAMILIES)), *(("llama", family) for family in FAMILIES)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES)
def test_no_text_generator_is_silently_wrong(trial, family):
    for name in sorted(TEXT_GENERATORS & ROWS.keys()):
        test_what_is_written_by_default_is_never_silently_wrong(trial, name, family)


@pytest.mark.parametrize(("name", "family"), sample())
def test_what_is_written_by_default_is_never_silently_wrong(trial, name, family):
    verdicts = {each: verdict_of(ROWS[name], each, family) for each in ("transformers", "vllm")}
    if name.startswith("llama4") and family == "mxfp8":
        verdicts["vllm"] = Verdict.WRONG  # By the table that is written by hand.
    crashes = "unpackable" in ROWS[name] and verdicts["transformers"] == Verdict.REJECTS
    if crashes or Verdict.WRONG in verdicts.values() or Verdict.RIGHT not in verdicts.values():
        with pytest.raises(RefusedError, match=re.escape("Nothing was written.")):
            trial(name).run(FAMILIES[family])
    else:
        outcome, summary = trial(name).run(FAMILIES[family])
        assert outcome.verdict == verdicts["transformers"], outcome
        assert summary["loaders"] == [k for k, v in verdicts.items() if v == Verdict.RIGHT]


def test_most_text_generators_are_right_in_fp8_and_in_four_bits():
    def written_right(row, family):
        right = verdict_of(row, "transformers", family) == Verdict.RIGHT
        return right and verdict_of(row, "vllm", family) != Verdict.WRONG

    built = [row for name, row in TABLE.architectures.items() if name in TEXT_GENERATORS]
    good = [
        row
        for row in built
        if written_right(row, "fp8-channel")
        and any(written_right(row, family) for family in ("int4", "mxfp4", "nvfp4"))
    ]
    assert len(built) > 0.95 * len(TEXT_GENERATORS)
    assert len(good) >= 0.9 * len(built)
