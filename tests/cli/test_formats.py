"""Bit patterns, .npz, JSON and tables; and that no other format is misread or mislabelled."""

import csv
import gzip
import io
import json
import os
import random
import signal
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from harness.processes import timed

X = np.float32([[1.5, -0.0, np.nan], [-np.inf, 2**-20, 3e4]])


@pytest.fixture
def read(cli, tmp_path):
    """Gives the values, or else the refusal; and the notes in `read.notes`."""

    def run(name, content, *options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        done = cli("convert", name, "--to=float64", "-o", "out.npy", *options, status=None)
        run.notes = done.stderr
        return np.load(tmp_path / "out.npy").tolist() if done.returncode == 0 else done.stderr

    return run


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.parametrize("name", ["parquet", "gguf", "pt", "PTH", "h5", "npy.gz", "fvecs"])
def test_an_output_is_never_given_another_formats_name(cli, tmp_path, name):
    refusal = cli("convert", 1, "--to=int8", "-o", f"out.{name}", status=2).stderr
    assert "neither reads nor writes" in refusal
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("x.fvecs", np.int32([1, 0]).tobytes(), "vectors that each have a header"),
        ("x.bin", b"GGUF\3\0\0\0", "GGUF"),
        ("x", b"PAR1\0\0\0\0", "Parquet"),
        ("x.bin", saved(lambda file: torch.save(torch.ones(2), file)), "PyTorch"),
        ("x.csv", gzip.compress(b"1,2\n"), "gzip"),
        ("x.npy", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=range(6),
)
def test_a_foreign_input_is_refused_by_name_even_with_a_type(read, name, content, what):
    assert what in read(name, content, "--from=float32")


def test_a_format_that_is_given_overrides_the_guess(read):
    assert read("x.bin", b"GGUF", "--from=uint8", "--input-format=raw") == list(b"GGUF")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_goes_to_and_from_numpy(cli, tmp_path, write):
    write(tmp_path / "x.npz", **{"a/é": X, "b": X.T, "labels": np.arange(3)})
    cli("convert", "x.npz", "--to=float16", "-o", "y.npz")
    with np.load(tmp_path / "y.npz") as result:
        assert [result[name].dtype for name in result] == ["f2", "f2", "i8"]
        np.testing.assert_array_equal(result["a/é"], X)
        np.testing.assert_array_equal(result["b"], X.T)


def test_a_damaged_npz_is_refused(read):
    whole = saved(lambda file: np.savez(file, a=np.full(100, 7, "u1")))
    assert "not a whole zip archive" in read("x.npz", whole[:-30])
    assert "CRC" in read("x.npz", whole.replace(b"\7\7\7", b"\7\7\6", 1))
    with zipfile.ZipFile(other := io.BytesIO(), "w") as archive:
        archive.writestr("notes.txt", "")
    assert "'notes.txt' is no .npy file" in read("x.npz", other.getvalue())


def test_an_npz_may_inflate_only_so_far(read):
    """Each member is within the limit, and only their sum is past it."""
    member = saved(lambda file: np.save(file, np.zeros(2**25, "u1")))
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        for index in range(8):
            archive.writestr(f"{index}.npy", member)
    assert "100 times its size, or 256MiB" in read("x.npz", file.getvalue())
    small = saved(lambda file: np.savez_compressed(file, a=np.zeros(2**18)))
    assert read("x.npz", small) == [0] * 2**18


def test_npz_cannot_drop_the_scales_of_a_tensor_that_is_copied(cli, tmp_path):
    save_file({"a": X[:1, :1], "b": X[:1, :1]}, tmp_path / "x.safetensors")
    cli("quantize", "x.safetensors", "--scheme=int8", "--tensor=a", "-o", "q.safetensors")
    refusal = cli("convert", "q.safetensors", "--to=float16", "-o", "y.npz", status=1).stderr
    assert "cannot hold tensor 'a'" in refusal


@pytest.mark.parametrize("name", ["x.json", "x.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "[[1,2],[3,4.5]]",
        json.dumps([[1, 2], [3, 4.5]], indent=2),
        "\ufeff[[1, 2],\r\n[3, 45e-1]]".encode("utf-16-le"),
    ],
    ids=range(3),
)
def test_json_keeps_its_shape(read, name, text):
    assert read(name, text) == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.json", "[[1,2],[3]]", "at [1], it has 1 entries, but those before it have 2"),
        ("x.txt", "[[1,2],3]", "others at that depth are arrays"),
        ("x.json", "[1,[2]]", "others at that depth are numbers"),
        ("x.json", "[1,null]", "write NaN"),
        ("x.json", '{"a":[1]}', "it is an object"),
        ("x.json", "[1,2", "not valid JSON"),
        ("x.json", "[" * 100_000, "more than 64 deep"),
        ("x.txt", "[[1,2],[3,4],]", "several rows in brackets"),
    ],
    ids=range(8),
)
def test_json_that_is_no_tensor_is_refused(read, name, text, message):
    assert message in read(name, text)


def test_json_output_is_what_python_reads(cli, tmp_path):
    np.save(tmp_path / "x.npy", X[None])
    cli("convert", "x.npy", "--to=float32", "-o", "y.json")
    assert np.float32(json.loads((tmp_path / "y.json").read_text())).tobytes() == X.tobytes()
    assert cli("convert", "[[1,2],[3,4]]", "--to=int8").stdout == b"1 2\n3 4\n"


def test_words_with_0x_are_bit_patterns_of_the_type_that_is_given(cli, read):
    assert cli("convert", "0x3c00", "--from=float16", "--to=float32").stdout == b"1\n"
    assert read("x.csv", "a,b\n0x3e00,2\n0xC000,0x1p1\n", "--from=f16") == [[1.5, 2], [-2, 2]]
    assert read("x.txt", "0xff 0x7f", "--from=int8") == [-1, 127]
    assert "more than the 16 bits of float16" in read("x.txt", "0x13c00", "--from=float16")


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("3e00\n", [1.5]),
        ("// 0x00000000\r\n@0 3E_00 /* and\n*/ 0x1, c000", [1.5, 2**-24, -2]),
        ("3e00\nxxxx\n", "line 2: 'xxxx' has bits that are x or z"),
        ("3e00\n@5 0\n", "line 2: the address is @5, but the next element's is @1"),
        (":10010000214601\n", "Intel HEX"),
    ],
    ids=range(5),
)
def test_hex_is_read_as_readmemh_has_it(read, text, result):
    actual = read("x.hex", text, "--from=float16")
    assert actual == result if isinstance(result, list) else result in actual
    assert "give their type with --from" in read("x.hex", text)


def test_verilog_reads_our_hex_and_we_read_its(cli, tmp_path):
    """The device here cuts a float32 short to make a bfloat16."""
    summary = cli("vectors", "--from=float32", "--to=bfloat16", "-o", "in.hex", "--json").stdout
    last = json.loads(summary)["count"] - 1
    (tmp_path / "device.v").write_text(f"""
        module device;
          reg [31:0] in [0:{last}]; reg [15:0] out [0:{last}]; integer i;
          initial begin
            $readmemh("in.hex", in);
            for (i = 0; i <= {last}; i++) out[i] = in[i][31:16] | (in[i][30:0] > 'h7f800000);
            $writememh("out.hex", out);
          end
        endmodule""")
    for command in (["iverilog", "-g2012", "-o", "device", "device.v"], ["vvp", "device"]):
        subprocess.run(command, cwd=tmp_path, check=True)
    report = cli("identify", "in.hex", "out.hex", "--from=float32", "--to=bfloat16", "--json")
    assert {match["rounding"] for match in json.loads(report.stdout)["matches"]} == {"toward-zero"}


@pytest.mark.parametrize("name", ["v.hex", "v.npy", "v.json", "v.npz", "v.safetensors"])
def test_vectors_and_their_expected_outputs_identify_the_rule(cli, name):
    types = "--from=float32", "--to=float8_e4m3"
    made = cli("vectors", *types, "--rounding=half-up", "--subnormals=flush", "-o", name, "--json")
    report = cli("identify", name, json.loads(made.stdout)["expected"], *types, "--json").stdout
    rules = {(m["rounding"], m["overflow"], m["subnormals"]) for m in json.loads(report)["matches"]}
    assert rules == {("half-up", "saturate", rule) for rule in ("flush", "flush-outputs")}


def test_identify_exits_as_cmp_does(cli, tmp_path):
    np.save(tmp_path / "in.npy", np.float32([1, 2]))
    np.save(tmp_path / "out.npy", np.int8([1, 5]))
    assert b"2 (0x40000000) gave 5 (0x05)" in cli("identify", "in.npy", "out.npy", status=1).stdout
    assert "no file 'other'" in cli("identify", "in.npy", "other", status=2).stderr


def test_a_drawn_seed_is_shown_and_gives_the_result_again(cli):
    command = "convert", *[0.5] * 99, 2**60 + 1, "--to=int64", "--rounding=stochastic"
    first = cli(*command)
    assert cli(*command, "--seed", first.stderr.split("seed ")[1].strip()).stdout == first.stdout
    assert set(first.stdout.split()) == {b"0", b"1", b"%d" % (2**60 + 1)}


@pytest.mark.parametrize("name", ["float8_e4m3", "float8_e3m4", "float8_e4m3b11fnuz"])
def test_types_that_safetensors_cannot_name_survive_it(cli, tmp_path, name):
    cli("convert", 1.3, -7, f"--to={name}", "-o", "x.safetensors")
    wanted = np.float32([1.3, -7]).astype(getattr(ml_dtypes, name)).tolist()
    assert list(map(float, cli("convert", "x.safetensors", "--to=f32").stdout.split())) == wanted


ROWS = [[0.5, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        (",0,1,2\n0,0.5,1,2\n1,3,4,5\n", [], "left out column 1"),
        (",a,b,c\nx,0.5,1,2\ny,3,4,5\n", [], "left out column 1"),
        ("0,1,2\n0.5,1,2\n3,4,5\n", ["--skip-lines=1"], ""),
        ("id,a,b,c\ndoc-1,0.5,1,2\ndoc-2,3,4,5\n", ["--columns=2-"], "for a header"),
        ('c,text,a,b\n2,"one, two",0.5,1\n5,,3,4\n', ["--columns=a,4,c"], "for a header"),
        ("doc;0,5;1;2\nother;3;4;5\n", ["--columns=2-4"], ""),
        ("sep=,\nRun 3\nid,a,b,c\nx,0.5,1,2\ny,3,4,5\n", ["--columns=a,b,c"], "on line 3"),
        ("# savetxt\n#first,0.5,1,2\n# second; 3|4,3,4,5\n", ["--columns=2-"], ""),
        ('0.5,1,2,"a ""b"",\n7,8,9,c"\n3,4,5,d\n', ["--columns=1-3"], ""),
        ('a "b; c\t0.5\t1\t2\nd"; e\t3\t4\t5\n', ["--columns=2-"], ""),
        ('a 5" b,7" c,0.5,1,2\nitem 1,item 2,3,4,5\n', ["--columns=3-5"], ""),
    ],
    ids=range(11),
)
def test_tables_with_labels_give_their_numbers(read, text, options, note):
    assert read("x.csv", text, *options) == ROWS
    assert note in read.notes


@pytest.mark.parametrize("seed", range(24))
def test_prose_beside_the_numbers_never_changes_them(read, seed):
    """Python's csv module writes the table, as pandas does. The prose is made to confuse."""
    choose = random.Random(seed)
    words = [",", ";", "|", "\t", " ", "\n", '"', "#", "7", "8.5", "word"]
    rows = [[choose.random(), choose.random()] for _ in range(6)]
    place, text = seed % 3, io.StringIO()
    table = csv.writer(text, delimiter=",;\t"[seed // 3 % 3])
    for row in [["a", "b"], *rows]:
        prose = "text" if row[0] == "a" else "".join(choose.choices(words, k=8))
        table.writerow([*row[:place], prose, *row[place:]])
    assert read("x.csv", text.getvalue(), "--columns=a,b") == rows, text.getvalue()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0,1,2\n0.5,1,2\n", [], "may be the header that pandas writes"),
        ("id,a\ndoc-1,0.5\ndoc-2,3\n", [], "--columns picks"),
        ("a,b\n1.5,2\n", ["--columns=3"], "the columns are 1 to 2"),
        ("a,b\n1.5,2\n", ["--columns=c"], "--columns names 'c'"),
        ("t,a\nx,1.5\ny,7,2.5\nz,3.5\n", ["--columns=a"], "line 3"),
        ("a,b,a\n1.5,2,3\n", ["--columns=a"], "several columns are 'a'"),
        ('t,a\n"x\ny",1.5\n"z,2.5\nw,3.5\n', ["--columns=a"], "line 4: cell 2 is empty"),
    ],
    ids=range(7),
)
def test_a_table_that_is_in_doubt_is_refused(read, text, options, message):
    assert message in read("x.csv", text, *options)


def test_a_column_or_a_line_that_may_not_be_data_gets_a_note(read):
    assert read("x.csv", "user_id,a\n7,0.5\n8,1\n") == [[7, 0.5], [8, 1]]
    assert "--columns 2- leaves it out" in read.notes
    assert read("x.csv", "0,1,2\n3,4,5\n") == [[0, 1, 2], [3, 4, 5]]
    assert "read line 1 as data" in read.notes


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("name,a,b,c\nx,0.5,1,2\ny,3,4,5\nGrand Total,3.5,5,7\n", ["--columns=a,b,c"]),
        ("x;0,5;1;2\ny;3;4;5\nSum:;3,5;5;7\nAverage;1,75;2,5;3,5\n", ["--columns=2-"]),
        (",a,b,c\nx,0.5,1,2\ny,3,4,5\nAll,3.5,5,7\n", []),  # pandas' margins
        ("name,a,b,c\nsum,0.5,1,2\nsummer,3,4,5\n", ["--columns=2-"]),
        ("name,a,b,c\nx,0.5,1,2\nsum,3,4,5\n", ["--columns=2-", "--skip-footer=0"]),
        ("a,b,c\n0.5,1,2\n3,4,5\nTotal,,7\n\n", ["--skip-footer=1"]),
        ("2019,2020,2021\n0.5,1,2\n3,4,5\n", ["--skip-lines=1"]),
        ("\n```csv\r\na,b,c\r\n0.5,1,2\r\n3,4,5\r\n```\r\n", []),
        ("~~~\n0.5 1 2\n3 4 5\n~~~", []),
        ("```json\n[[0.5,1,2],[3,4,5]]\n```\n", []),
        ("| a | b | c |\n|---|--:|:-:|\n| 0.5 | 1 | 2 |\n| 3 | 4 | 5 |\n", []),
    ],
    ids=range(11),
)
def test_what_stands_around_a_table_is_left_out(read, text, options):
    assert read("x.csv", text, *options) == ROWS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,0.5,1\ny,2,3\nTotal,9,9\n", ["--columns=2-"], "--skip-footer 0 if it is data"),
        ("x,0.5,1\ny,2,3\nGesamt,2.5,4\n", ["--columns=2-"], "has the sums of the rows above"),
        ("a,b\n0.5,1\n2,3\n1,1\n3.5,5\n", [], "line 5: '3.5,5' has the sums"),
        ("x,0.5,1\ny,2,3\nSubtotal,2.5,4\nz,1,1\n", ["--columns=2-"], "line 3: 'Subtotal"),
        ("Total,2.5,4\nx,0.5,1\ny,2,3\n", ["--columns=2-"], "line 1: 'Total,2.5,4' sums up"),
        ("a,b\n0.5,1\n2,3\nTotal,4\n", [], "--skip-footer 1 leaves out"),
        ("2019,2020,2021\n7,8,9\n", [], "may be a header; give --skip-lines 1"),
        ("Sales\n2019,2020,2021\n7,8,9\n", [], "--skip-lines 2 if so, or --skip-lines 1"),
        ("name,2019,2020\nx,7,8\n", ["--columns=2-"], "may be a header"),
        ("400,450,520\n0.1,0.2,0.3\n", [], "may be a header"),
        ("0,1\n0.1,0.2\n0.3,0.4\n", [], "the header that pandas writes"),
        ("Here it is:\n```\n0.5,1\n```\n", [], "line 2: it is a Markdown code fence"),
        ("```\n0.5\n```\n```\n1\n```\n", [], "line 3: it is a Markdown code fence"),
    ],
    ids=range(13),
)
def test_a_row_that_may_not_be_data_is_refused(read, text, options, message):
    assert message in read("x.csv", text, *options)


def test_a_bare_matrix_is_data_even_if_it_adds_up(read):
    assert read("x.csv", "1,2,3\n4,5,6\n1,1,1\n6,8,10\n")[-1] == [6, 8, 10]
    assert read("x.csv", "2019,2020,2021\n7,8,9\n", "--skip-lines=0")[0] == [2019, 2020, 2021]


@pytest.mark.memory
def test_a_large_table_takes_a_few_times_its_size(build_dir, tmp_path):
    table = tmp_path / "x.csv"
    np.savetxt(table, np.random.default_rng(0).standard_normal((6000, 384)), "%.7f", ",")
    command = "convert", table, "--to=float16", "--device=cpu", "-o", tmp_path / "y.npy"
    assert timed([build_dir / "bin/narrowcast", *command])[1] < 7 * table.stat().st_size


@pytest.mark.parametrize("command", ["info", "convert 1 --to=int8 -o x.npy --json", "--version"])
def test_a_summary_that_cannot_be_written_is_a_failure(build_dir, tmp_path, command):
    with Path("/dev/full").open("wb") as full:
        words = [build_dir / "bin/narrowcast", *command.split()]
        done = subprocess.run(words, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"cannot write standard output" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("verb", "size", "message"),
    [
        ("quantize --scheme=int8", 0, "was truncated"),
        ("convert --to=int8", 0, "changed while"),
        ("convert --to=int8", 2**25 - 8, "changed while"),
    ],
)
def test_an_input_that_shrinks_in_mid_run_is_noticed(
    build_dir, server, tmp_path, verb, size, message
):
    """The server is frozen, so the run cannot end before the file has been cut."""
    source = tmp_path / "x.bin"
    source.write_bytes(bytes(2**25))
    command = *verb.split(), source, "--from=f32", "-o", tmp_path / "y.safetensors"
    words = [build_dir / "bin/narrowcast", *command, "--server", server.address]
    server.child.send_signal(signal.SIGSTOP)
    try:
        child = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        while str(source) not in Path(f"/proc/{child.pid}/maps").read_text():
            assert child.poll() is None
        os.truncate(source, size)
    finally:
        server.child.send_signal(signal.SIGCONT)
    assert message in child.communicate(timeout=60)[1]
    assert child.returncode > 0
    assert not (tmp_path / "y.safetensors").exists()


def test_names_cannot_control_the_terminal(cli, tmp_path):
    name = "é\x9b31m\u202eb\u2028"
    save_file({name: X, "other": X}, tmp_path / "x.safetensors")
    command = "convert", "x.safetensors", "--to=float16", "-o", "y.safetensors"
    assert r"é\302\23331m\342\200\256b\342\200\250: " in cli(*command).stderr
    summary = cli(*command, "--json").stdout
    assert summary.isascii()
    assert name in [tensor["name"] for tensor in json.loads(summary)["tensors"]]
