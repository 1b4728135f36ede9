import io
import json
import signal
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save, save_file

from tests.cli.checkpoints import write_checkpoint

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4) * 17.5


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def npy_with(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode()


def safetensors_with(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
@pytest.mark.parametrize(
    "x",
    [
        X,
        np.asfortranarray(X),
        np.asfortranarray(X.astype(">f8")),
        X.astype(">i2"),
        X > 0,
        X.astype("f2"),
        X[0, 0, 0],
        X[:, :0],
    ],
    ids=["plain", "fortran", "both", "big-endian", "bool", "float16", "0-d", "empty"],
)
def test_any_npy_file_gives_the_values_of_its_plain_twin(cli, tmp_path, x, version):
    (tmp_path / "x.npy").write_bytes(npy(x, version))
    assert "(in-process)" in cli("convert", "x.npy", "-o", "y.npy", "--to", "int8").stderr
    wanted = np.asarray(x, np.float64).clip(-128, 127).astype(np.int8)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), wanted, strict=True)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float6_e2m3fn", "int4"])
def test_npy_files_hold_other_types_as_ml_dtypes_does(cli, tmp_path, name):
    x = np.float32([[1, -2, 3], [4, 0, -6], [7, 1, 1]])
    np.save(tmp_path / "x.npy", x)
    assert f"ml_dtypes.{name}" in cli("convert", "x.npy", "-o", "y.npy", "--to", name).stderr
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy").view(getattr(ml_dtypes, name)).astype("f4"), x
    )
    np.save(tmp_path / "theirs.npy", x.astype(getattr(ml_dtypes, name)))
    assert "say which with --from" in cli("convert", "theirs.npy", "--to=int8", status=1).stderr
    assert (
        cli("convert", "theirs.npy", "--from", name, "--to=int8").stdout
        == b"1 -2 3\n4 0 -6\n7 1 1\n"
    )


def test_a_safetensors_file_keeps_its_other_tensors_and_metadata(cli, tmp_path, server):
    tensors = {
        "a.weight": torch.from_numpy(X),
        "b": torch.tensor(2.5).half(),
        "ids": torch.arange(3),
        "z": torch.ones(1, dtype=torch.complex64),
    }
    save_file(tensors, tmp_path / "x.safetensors", {"note": 'a "quote"'})
    report = json.loads(
        cli(
            "convert",
            "x.safetensors",
            "-o",
            "y.safetensors",
            "--to=bfloat16",
            "--json",
            f"--server={server.address}",
        ).stdout
    )
    assert (report["where"], [t["name"] for t in report["tensors"]]) == (
        server.address,
        ["a.weight", "b"],
    )
    wanted = {k: v.bfloat16() if v.is_floating_point() else v for k, v in tensors.items()}
    torch.testing.assert_close(load_file(tmp_path / "y.safetensors"), wanted, rtol=0, atol=0)
    assert safe_open(tmp_path / "y.safetensors", "pt").metadata() == {"note": 'a "quote"'}
    assert "pick one with --tensor" in cli("convert", "x.safetensors", "--to=int8", status=1).stderr
    assert cli("convert", "x.safetensors", "--tensor=ids", "--to=float16").stdout == b"0\n1\n2\n"


def test_raw_files_and_pipes(cli, tmp_path):
    raw = ["--input-format=raw", "--output-format=raw"]
    packed = cli(
        "convert", "-", "--from=float32", "--to=int4", *raw, stdin=np.float32([1, -2, 3]).tobytes()
    ).stdout
    assert packed == b"\xe1\x03"
    (tmp_path / "q.bin").write_bytes(packed)
    assert cli("convert", "q.bin", "--from=int4", "--shape=1,3", "--to=int8").stdout == b"1 -2 3\n"
    assert "give its type with --from" in cli("convert", "q.bin", "--to=int8", status=1).stderr
    assert (
        "not a whole number of float32"
        in cli("convert", "q.bin", "--from=float32", "--to=int8", status=1).stderr
    )
    piped = cli("convert", "-", "-o", "-", "--to=float64", stdin=npy(X)).stdout
    np.testing.assert_array_equal(np.load(io.BytesIO(piped)), X.astype(np.float64), strict=True)


def test_format_version_1_of_a_quantized_file(cli, tmp_path):
    """Users' files hold this, so later releases must go on reading it."""
    notes = {
        "version": 1,
        "packed": {
            "w": {"dtype": "uint4", "shape": [1, 3]},
            "w.zero_point": {"dtype": "uint4", "shape": [1, 1]},
        },
        "quantized": {
            "w": {
                "block_shape": [1, -1],
                "source_dtype": "float16",
                "with": [".scale", ".zero_point"],
            }
        },
    }
    stored = {
        "w": torch.tensor([0x50, 0x0F], dtype=torch.uint8),
        "w.scale": torch.tensor([[0.5]]),
        "w.zero_point": torch.tensor([5], dtype=torch.uint8),
    }
    save_file(stored, tmp_path / "old.safetensors", {"narrowcast": json.dumps(notes)})
    cli("dequantize", "old.safetensors", "-o", "back.safetensors")
    torch.testing.assert_close(
        load_file(tmp_path / "back.safetensors"), {"w": torch.tensor([[-2.5, 0, 5]]).half()}
    )
    cli(
        "quantize",
        "back.safetensors",
        "-o",
        "new.safetensors",
        "--to=uint4",
        "--rule=minmax",
        "--block=1,-1",
    )
    torch.testing.assert_close(load_file(tmp_path / "new.safetensors"), stored)
    assert (
        json.loads(safe_open(tmp_path / "new.safetensors", "pt").metadata()["narrowcast"]) == notes
    )


def quantized_with(companions, scale_dtype="F32"):
    notes = {"block_shape": [], "source_dtype": "float32", "with": companions}
    header = {
        "__metadata__": {"narrowcast": json.dumps({"version": 1, "quantized": {"q": notes}})},
        "q": {"dtype": "I8", "shape": [8], "data_offsets": [0, 8]},
        "q.scale": {"dtype": scale_dtype, "shape": [1], "data_offsets": [8, 16]},
    }
    return safetensors_with(header, bytes(16))


GOOD = save({"a": torch.ones(4)})
ENTRY = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
DAMAGED = [
    (
        "x.npy",
        npy(X)[:-1],
        "truncated: it has 95 bytes of data, but shape [2, 3, 4] of float32 needs 96",
    ),
    ("x.npy", npy(X)[:20], "truncated in its header"),
    ("x.npy", b"", "does not start as a .npy file does"),
    ("x.npy", npy(np.array([{}])), "pickled Python objects"),
    ("x.npy", npy(np.zeros(2, "f4,i2")), "structured array"),
    ("x.npy", npy(np.zeros(2, complex)), "its dtype is 'c16'"),
    ("x.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff", "absurd"),
    ("x.npy", b"\x93NUMPY\7\0\0\0\0\0", "version is 7"),
    (
        "x.npy",
        npy_with("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"),
        "header is damaged",
    ),
    (
        "x.npy",
        npy_with(f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({2**40}, {2**40})}}"),
        "overflows",
    ),
    ("x.safetensors", GOOD[:-1], "truncated: tensor 'a' ends at 16"),
    ("x.safetensors", GOOD + b"x", "1 bytes after its last tensor"),
    ("x.safetensors", b"\xff" * 64, "absurd"),
    ("x.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ("x.safetensors", safetensors_with(b'{"a":' + b"[" * 100_000), "nested absurdly deep"),
    ("x.safetensors", safetensors_with(b'{"a":1,"a":2}'), "key 'a' twice"),
    (
        "x.safetensors",
        safetensors_with({"a": ENTRY, "b": ENTRY}, bytes(4)),
        "the one before it ends at 4",
    ),
    (
        "x.safetensors",
        safetensors_with({"\x1b[2J": {**ENTRY, "shape": [2]}}, bytes(4)),
        "'\\033[2J' has 4 bytes",
    ),
    ("x.safetensors", save({"a": torch.ones(1)}, {"narrowcast": '{"version": 2}'}), "upgrade it"),
    ("x.safetensors", quantized_with([], "F64"), "does not fit tensor 'q'"),
    ("x.safetensors", quantized_with([".scale"], "C64"), "metadata does not fit tensor 'q'"),
    ("x.safetensors", safetensors_with(b"{}\0junk"), "not valid JSON, at byte 3"),
    ("x.safetensors", safetensors_with(b'{"a":{"shape":[1NaN]}}'), "not valid JSON"),
]


@pytest.mark.parametrize(("name", "content", "message"), DAMAGED, ids=[m for *_, m in DAMAGED])
def test_a_damaged_file_is_refused_and_the_earlier_output_stays(
    cli, tmp_path, name, content, message
):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "out.npy").write_text("earlier")
    error = cli("convert", name, "-o", "out.npy", "--to=int8", status=1).stderr
    assert error.startswith(f"narrowcast: '{name}': ")
    assert message in error
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        name: content,
        "out.npy": b"earlier",
    }


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert missing.npy --to int8", "'missing.npy' is neither a number nor a file"),
        ("convert x.npy --to int8 -o ./x.npy", "the output is the input"),
        ("convert x.npy --to int8 -o nowhere/y.npy", "cannot create 'nowhere/y.npy'"),
        ("convert x.npy --to int8 -o /dev/full --output-format npy", "No space left"),
        ("convert x.npy --to int8 --overflow error", "input element 0 is -210"),
        ("convert x.npy --to int8 --from int8", "the file says that it holds float32"),
        ("convert x.npy --to int8 --shape 5,-1", "--shape [5, -1] does not fit 24 values"),
        ("convert 1.5 --from int8 --to int16", "a fraction cannot be read as int8"),
        (
            "convert x.npy --to int8 --server unix:none --attempts 1",
            "the server 'unix:none' is unavailable",
        ),
        ("quantize x.npy --to int8 --block 1,-1,-1 --scale [[1,2]]", "but needs [2, 1, 1]"),
        ("dequantize x.npy", "give --scale"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(cli, tmp_path, command, message):
    np.save(tmp_path / "x.npy", X)
    assert message in cli(*command.split(), status=1).stderr
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"x.npy": npy(X)}


@pytest.mark.parametrize(
    ("options", "what"),
    [
        ("- --scheme=int8", "the input"),
        ("/dev/stdin --scheme=int8", "the input"),
        ("1 --to=int8 --scale=-", "the file of --scale"),
        ("1 --to=int8 --scale=kept.npy", "the file of --scale"),
        ("1 --to=int8 --scale=1 --zero-point=link.npy", "the file of --zero-point"),
        ("1 --to=int8 --scale=1 --global-scale=kept.npy", "the file of --global-scale"),
        ("1 2 --scheme=int8 --range=pair.npy", "the file of --range"),
        ("1 2 3 4 --scheme=nvfp4 --calibration=kept.npy", "the file of --calibration"),
        ("1 --scheme=int8 --server=unix:none --tls-ca=kept.npy", "the file of --tls-ca"),
    ],
)
def test_no_file_that_is_read_is_written_over(build_dir, tmp_path, options, what):
    kept = tmp_path / ("pair.npy" if "pair" in options else "kept.npy")
    content = npy(np.float32([1, 2] if "pair" in options else [1]))
    kept.write_bytes(content)
    (tmp_path / "link.npy").symlink_to(kept)
    command = build_dir / "bin/narrowcast", "quantize", *options.split()
    for output in (["-o", kept, "--output-format=safetensors"], []):
        with kept.open("rb") as stdin, kept.open("ab") as stdout:
            done = subprocess.run(
                [*command, *output],
                cwd=tmp_path,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
            )
        assert (done.returncode, kept.read_bytes()) == (1, content)
        assert f"the output is {what}," in done.stderr.decode()


def test_an_empty_tensor_cannot_ask_for_endless_memory(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.empty((2**40, 0), np.float32))
    assert "empty arrays" in cli("convert", "x.npy", "--to=int8", "-o", "y.json", status=1).stderr
    quantize = "quantize", "x.npy", "--scheme=int8-channel", "-o", "y.safetensors"
    assert "the most for an empty tensor" in cli(*quantize, status=1).stderr
    cli("convert", "x.npy", "--to=int8", "-o", "y.npy")
    assert np.load(tmp_path / "y.npy").shape == (2**40, 0)
    np.save(tmp_path / "x.npy", np.empty((2, 0, 2**40), np.float32))
    assert json.loads(cli("convert", "x.npy", "--to=int8", "--output-format=json").stdout) == [
        [],
        [],
    ]


def test_an_output_that_no_memory_holds_is_refused(cli, tmp_path):
    with (tmp_path / "x.bin").open("wb") as file:
        file.truncate(2**40)
    command = "convert", "x.bin", "--from=int2", "--to=float64", "-o", "y.bin"
    assert f"the output needs {2**45} bytes of memory" in cli(*command, status=1).stderr


@pytest.mark.parametrize("words", ["x.npy -o y.npy", "x.npy", "model -o out"])
def test_a_write_past_the_limit_on_file_size_is_reported(build_dir, tmp_path, words):
    np.save(tmp_path / "x.npy", np.ones(2**16, np.float32))
    write_checkpoint(tmp_path / "model", {"w": torch.ones(256, 256)})
    (tmp_path / "y.npy").write_text("earlier")
    command = "prlimit", "--fsize=65536", build_dir / "bin/narrowcast", "convert", *words.split()
    with (tmp_path / "stdout").open("wb") as stdout:
        done = subprocess.run(
            [*command, "--to=float16"], cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE
        )
    assert (done.returncode, b"ulimit -f" in done.stderr) == (1, True), done.stderr
    assert (tmp_path / "y.npy").read_text() == "earlier"


def test_a_kill_in_mid_write_leaves_the_earlier_output_and_no_litter(build_dir, tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(2**10))
    (tmp_path / "y.bin").write_text("earlier")
    words = "convert", "x.bin", "-o", "y.bin", "--from=int8", "--to=float32"
    env = {"LD_PRELOAD": str(build_dir / "lib/libkill_at.so"), "KILL_AT": "fdatasync 1"}
    done = subprocess.run([build_dir / "bin/narrowcast", *words], cwd=tmp_path, env=env)
    assert done.returncode == -signal.SIGKILL
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.bin", "y.bin"]
    assert (tmp_path / "y.bin").read_text() == "earlier"


def test_an_output_keeps_its_link_and_its_mode(cli, tmp_path):
    (tmp_path / "real.txt").touch(0o600)
    (tmp_path / "link.txt").symlink_to("real.txt")
    cli("convert", "-1.5", "-.5e1", "-inf", "--to=int8", "-o", "link.txt")
    assert (tmp_path / "real.txt").read_text() == "-1\n-5\n-128\n"
    assert (tmp_path / "real.txt").stat().st_mode & 0o777 == 0o600


def test_info_shows_the_devices_limits_and_formats(cli, server):
    info = json.loads(cli("info", "--json", f"--server={server.address}").stdout)
    assert info["limits"]["max_batch_bytes"] == 4 << 20
    assert len(info["formats"]) == 28
    for entry in (each for each in info["formats"] if each["name"] != "bool"):
        limits = (ml_dtypes.finfo if "float" in entry["name"] else ml_dtypes.iinfo)(
            getattr(ml_dtypes, entry["name"], entry["name"])
        )
        assert entry["bits"] == limits.bits
        assert float(entry["max_value"]) == pytest.approx(float(limits.max), rel=1e-7)
    assert b"float8_e4m3fn 8 448" in b" ".join(cli("info").stdout.split())


def test_bench_fails_on_a_failed_call(cli, start_server):
    done = cli("bench", "--calls=5", "--size=1KiB", "--server=unix:none", "--attempts=1", status=1)
    assert b"0 calls right and 5 failed" in done.stdout
