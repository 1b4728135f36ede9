import io

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

TABLE = [[1.5, -0.001, 3], [np.nan, 1234.5, -np.inf]]
PLAIN = "1.5,-0.001,3\nnan,1234.5,-inf\n"


@pytest.fixture
def read(cli):
    def run(text, *options, to="float64"):
        data = text if isinstance(text, bytes) else text.encode()
        done = cli(
            "convert",
            "-",
            "--to",
            to,
            "--output-format=npy",
            "--device=cpu",
            *options,
            stdin=data,
            status=None,
        )
        return np.load(io.BytesIO(done.stdout)) if done.returncode == 0 else done.stderr

    return run


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").strip(),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        "1,5;-1E-3;3\nNaN;1234,5;-Inf\n",
        "sep=;\r\n1,5;-0,001;3;\r\n;;;\r\nNaN;1.234,5;-Infinity;\r\n",
        "1,5\t-0,001\t3\nNaN\t1\u00a0234,5\t-inf\n",
        "1,5 -0,001 3\nNaN 1234,5 -inf\n",
        "Messwerte f\u00fcr Lauf 3\n\nx,y,z\n".encode("cp1252") + PLAIN.encode(),
        '"a, b","c","d"\n"1.5","-0.001","3"\n"NaN","1,234.5","-inf"\n',
        "# made by savetxt\n  1.5   \u22120.001  +3.\n\n  nan  1.2345e+03  -inf  # last\n\n",
        "[[1.5, -0.001, 3],\n [NaN, 1234.5, -Infinity]]\n",
    ],
    ids=range(13),
)
def test_text_as_people_save_it_gives_the_clean_files_result(read, text):
    np.testing.assert_array_equal(read(text), TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5\n2,25\n", "line 2: '2,25' may be two numbers, or one with a decimal comma"),
        ("1,234\t7\n8\t9\n", "line 1: '1,234' may be a fraction or thousands"),
        ("1,5;2\n2.250;3\n", "line 2: '2.250' may be a fraction or thousands"),
        (
            "1.5;2\n2,5;3\n",
            "line 2: '2,5' has a decimal comma, but '1.5' on line 1 has a decimal point",
        ),
        ("1,2,3\n4,,6\n", "line 2: cell 2 is empty"),
        ("1,2,3\n\n4,5\n7,8,9", "line 3: it has 2 numbers, but line 1 has 3"),
        ("1,2,3\n4,five,6\n", "line 2: 'five' is not a number"),
        (
            "1,two,3\n4,5,6\n",
            "line 1: 'two' is not a number; if the line is a header, give --skip-lines 1",
        ),
        ("1.5x\n2\n", "line 1: '1.5x' is not a number"),
        ("1\n#DIV/0!\n2\n", "line 2: '#DIV/0!' is not a number"),
        ("1;2;3\n4,5,6\n", "line 1: '1;2;3' is not a number"),
        ("1 2\n3 4\ntotal 10\n", "line 3: 'total' is not a number"),
        ("\n\n", "it has no numbers"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_line(read, text, message):
    assert message in read(text)


def test_options_and_headers_settle_what_is_ambiguous(read):
    assert read("1,5\n2,25\n", "--decimal=comma").tolist() == [1.5, 2.25]
    assert read("1,5\n2,25\n", "--decimal=point").tolist() == [[1, 5], [2, 25]]
    assert read("a,b\n1,5\n2,25\n").tolist() == [[1, 5], [2, 25]]
    assert read("name,2020,2021\n4,5,6\n", "--skip-lines=1").tolist() == [4, 5, 6]


def test_large_integers_stay_exact_whatever_is_beside_them(read):
    big = [2**53 + 1, 2**63 - 1, -(2**63)]
    assert read(" ".join(map(str, big)), to="int64").tolist() == big
    assert read(f"{2**64 - 1} 0", to="uint64").tolist() == [2**64 - 1, 0]
    assert read(f"{2**53 + 1}.0 2.5 nan {2**64 - 1}", to="int64").tolist() == [
        2**53 + 1,
        2,
        0,
        2**63 - 1,
    ]
    assert read(f"0.5 {2**60 + 2**36 + 1}", to="float32").tolist() == [0.5, 2**60 + 2**37]
    assert "element 1 is 18446744073709551615" in read(
        f"-1 {2**64 - 1}", "--overflow=error", to="int64"
    )


@pytest.mark.parametrize(
    ("source", "text", "nearest"),
    [
        # The nearest float64 to each of these is a tie between two values of the type.
        ("float32", "7.038531e-26", float.fromhex("0x1.5c87fap-84")),
        ("float32", "16777217.000000001", 16777218),
        ("float16", "-2049.00000000000001", -2050),
        ("bfloat16", "258.99999999999999", 258),
        ("float4_e2m1fn", "0.25000000000000001", 0.5),
        ("float4_e2m1fn", "0.25", 0),
    ],
)
def test_text_is_rounded_once_to_its_type(cli, read, source, text, nearest):
    assert read(text, f"--from={source}").tolist() == [nearest]
    assert float(cli("convert", text, f"--from={source}", "--to=float64").stdout) == nearest


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.floats(allow_nan=False), min_size=6, max_size=6),
    st.sampled_from([1, 2, 3]),
    st.sampled_from(["text", "csv", "tsv"]),
)
def test_what_is_written_reads_back_the_same(cli, read, values, columns, kind):
    options = f"--shape=-1,{columns}", f"--output-format={kind}", "--to=float64", "--device=cpu"
    text = cli("convert", *options, "--", *map(repr, values)).stdout
    assert read(text).tobytes() == np.array(values).tobytes()
