"""Mistakes on the command line, options that would have no effect, and the help."""

import json
import shlex

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from tests.cli.checkpoints import files_in, write_calibration, write_checkpoint

X = np.arange(-64, 64, dtype=np.float32).reshape(4, 32)
LAYER = "model.layers.0.mlp.down_proj.weight"


@pytest.fixture
def inputs(tmp_path):
    np.save(tmp_path / "x.npy", X)
    write_checkpoint(tmp_path / "model", {LAYER: torch.tensor(X).bfloat16()}, model_type="llama")
    notes = {"q": {"block_shape": [], "source_dtype": "float32", "with": [".scale"]}}
    save_file(
        {"q": X.astype(np.int8), "q.scale": np.float32([2])},
        tmp_path / "q.safetensors",
        {"narrowcast": json.dumps({"version": 1, "quantized": notes})},
    )


MISTAKES = [
    ("", "give a command"),
    ("quantise x.npy", "did you mean 'quantize'?"),
    ("--verison", "did you mean '--version'?"),
    ("convert x.npy --too int8", "convert has no option '--too'; did you mean '--to'?"),
    ("quantize x.npy --shceme=int8", "did you mean '--scheme'?"),
    ("convert x.npy --to int8 --scheme int8", "convert has no option '--scheme'"),
    ("convert x.npy", "--to is required"),
    ("convert x.npy --to flaot16", "did you mean 'float16'?"),
    ("convert x.npy --to int8 --from bfloat", "did you mean 'bfloat16'?"),
    ("convert x.npy --to int8 --rounding half-evn", "did you mean 'half-even'?"),
    ("convert x.npy --to int8 --overflow saturated", "did you mean 'saturate'?"),
    ("convert x.npy --to int8 --subnormals flsh", "did you mean 'flush'?"),
    ("convert x.npy --to int8 --device cpy", "did you mean 'cpu'?"),
    ("convert x.npy --to int8 --output-format jsno", "did you mean 'json'?"),
    ("convert 1 --to int8 --decimal coma", "did you mean 'comma'?"),
    ("quantize x.npy --scheme nvpf4", "did you mean 'nvfp4'?"),
    ("quantize x.npy --scheme int4", "did you mean 'int4-group128'?"),
    ("quantize x.npy --to int8 --rule absmx", "did you mean 'absmax'?"),
    ("quantize model -o out --scheme fp8-chanel", "did you mean 'fp8-channel'?"),
    ("vectors --from float32 --to bfloat61", "did you mean 'bfloat16'?"),
    ("bench --to mxpf4", "did you mean 'mxfp4'?"),
    # Bad values, and options that do not go together.
    ("convert x.npy --to int8 --rounding stochastic --seed -1", "--seed"),
    ("convert x.npy --to int8 --shape a", "--shape"),
    ("convert x.npy --to int8 --shape -1,-1", "may have one -1"),
    ("convert x.npy --to int8 --tensor re:(", "re:("),
    ("convert x.npy --to int8 --overflow nonfinite", "int8 has neither"),
    ("convert x.npy --to int8 --json", "--json needs -o"),
    ("convert x.npy --to int8 --server unix:none --timeout soon", "must be a time"),
    ("convert x.npy --to int8 --server unix:none --piece-size big", "--piece-size"),
    ("convert x.npy --to int8 --server unix:none --attempts 0", "--attempts"),
    ("quantize model --dry-run --scheme nvfp4 --device tpu", "--device"),
    ("quantize x.npy", "give --scheme"),
    ("quantize x.npy --scheme int8 -o q.npy", "only a .safetensors file can keep the scales"),
    ("quantize x.npy --scheme int8 --block 0,1", "block_shape"),
    ("quantize x.npy --scheme int8 --rule nvfp4", "needs float4_e2m1fn"),
    ("quantize x.npy --scheme mxfp8 --search", "would gain little"),
    ("quantize x.npy --to int8 --scale 0", "must be positive"),
    ("quantize x.npy --to int4 --scale 1 --zero-point 8", "from -8 to 7"),
    ("quantize model -o out --scheme int4-group32 --search --rule absmax", "negative scales"),
    ("dequantize q.safetensors --to int8", "dequantize needs float32"),
    ("vectors --from float16 --to int8 --rounding add-half-floor -o v.npy", "use half-up"),
    ("bench --size big", "--size"),
    ("bench --duration soon", "--duration"),
    # Options that would have no effect.
    ("dequantize q.safetensors --global-scale 2", "give no --global-scale"),
    ("dequantize q.safetensors --zero-point 1", "give no --zero-point"),
    ("dequantize q.safetensors --block 1,16", "give no --block"),
    ("dequantize q.safetensors --scale 1", "give no --scale"),
    ("quantize x.npy --to int8 --scale 1 --rule minmax", "--rule has no use"),
    ("quantize x.npy --scheme int8 --scale ''", "--scale is empty"),
    ("convert x.npy --to int8 -o ''", "--output is empty"),
    ("convert x.npy --to int8 --skip-lines 1", "--skip-lines is for tables"),
    ("convert x.npy --to int8 --skip-footer 1", "--skip-footer is for tables"),
    ("convert x.npy --to int8 --decimal comma", "--decimal is for tables"),
    ("convert x.npy --to int8 --columns 1", "--columns is for tables"),
    ("convert 1 2 --to int8 --input-format hex", "are for a file"),
    ("convert 1 2 --to int8 --skip-lines 1", "are for a file"),
    ("convert model -o out --to float16 --skip-lines 1", "a checkpoint takes only"),
    ("convert x.npy --to int8 --timeout 1s", "--timeout requires --server"),
    ("convert x.npy --to int8 --tls", "--tls requires --server"),
    ("bench --connections 2", "--connections requires --server"),
    ("bench --feedback --size 1KiB", "--feedback needs a scheme"),
    ("info --server unix:none --piece-size 1MiB", "info has no option '--piece-size'"),
    ("compare model model --shape 2", "not for checkpoints"),
    ("compare x.npy x.npy --from float16", "hold other types"),
    ("compare x.npy x.npy --decimal comma", "--decimal is for tables"),
    ("identify x.npy x.npy --skip-lines 1", "--skip-lines is for tables"),
]


@pytest.mark.parametrize(("command", "message"), MISTAKES, ids=[words for words, _ in MISTAKES])
def test_a_mistake_exits_2_and_says_why(cli, inputs, tmp_path, command, message):
    before = files_in(tmp_path)
    done = cli(*shlex.split(command), status=2)
    assert message in done.stderr
    assert (done.stdout, files_in(tmp_path)) == (b"", before)


def test_nothing_is_suggested_for_a_word_like_no_other(cli):
    for words in (["\x1b[2Jzzz"], ["info", "--\x1b[2Jzzz"], ["convert", 1, "--to=zzz"]):
        error = cli(*words, status=2).stderr
        assert "did you mean" not in error
        assert "\x1b" not in error


def test_dequantize_applies_all_that_is_given_beside_a_scale(cli):
    options = "--from=int8", "--scale=2,4", "--block=1", "--zero-point=1,2", "--global-scale=0.5"
    assert cli("dequantize", 5, 5, *options).stdout == b"4\n6\n"


def test_every_command_has_examples_that_work(cli, inputs, tmp_path, server):
    np.save(tmp_path / "weights.npy", X / 3)
    (tmp_path / "table.csv").write_text("name,a,b\nx,0.5,1\n")
    moments = {LAYER: torch.eye(128)[None]}
    write_calibration(tmp_path / "calibration.safetensors", tmp_path / "model", moments)

    def examples(*command):
        text = cli(*command, "--help").stdout.decode().partition("Examples:")[2]
        lines = text.replace("localhost:50051", server.address).strip().splitlines()
        return [line.split()[1:] for line in lines]

    commands = [words[0] for words in examples()]
    assert len(commands) == 8
    for command in commands:
        assert examples(command)
        for words in examples(command):
            cli(*words, status=1 if command == "compare" else 0)
