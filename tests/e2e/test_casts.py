"""Casts through the running server, against other people's definitions."""

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest

from narrowcast import Counts, pack

GFLOAT_FORMATS = {
    "float16": gfloat.formats.format_info_binary16,
    "bfloat16": gfloat.formats.format_info_bfloat16,
    "float8_e4m3fn": gfloat.formats.format_info_ocp_e4m3,
    "float8_e5m2": gfloat.formats.format_info_ocp_e5m2,
    "float6_e2m3fn": gfloat.formats.format_info_ocp_e2m3,
    "float6_e3m2fn": gfloat.formats.format_info_ocp_e3m2,
    "float4_e2m1fn": gfloat.formats.format_info_ocp_e2m1,
}
GFLOAT_MODES = {
    "half-even": gfloat.RoundMode.TiesToEven,
    "half-away": gfloat.RoundMode.TiesToAway,
    "toward-zero": gfloat.RoundMode.TowardZero,
    "floor": gfloat.RoundMode.TowardNegative,
    "ceil": gfloat.RoundMode.TowardPositive,
}
WITH_NAN = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
WITH_NAN += ["float8_e4m3", "float8_e3m4", "float8_e4m3b11fnuz"]
WITHOUT_NAN = ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    kind = np.dtype(getattr(ml_dtypes, name, name))
    return np.arange(2 ** ml_dtypes.finfo(kind).bits, dtype=f"u{kind.itemsize}").view(kind)


def hard_inputs(name, source):
    """Every value of the target, every tie, their neighbours in the source, and some beyond."""
    values = np.unique(every_value(name).astype(np.float64))
    values = values[np.isfinite(values)]
    beyond = np.outer([values[0], values[-1]], 1 + 2.0 ** -np.arange(14)).ravel()
    points = np.concatenate(
        [values, (values[1:] + values[:-1]) / 2, beyond, [-0.0, np.inf, -np.inf]]
    ).astype(source)
    return np.concatenate(
        [points, np.nextafter(points, source(np.inf)), np.nextafter(points, source(-np.inf))]
    )


def assert_same_floats(actual, wanted):
    actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(actual, wanted)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(wanted[numbers]))


@pytest.mark.parametrize("mode", GFLOAT_MODES)
@pytest.mark.parametrize("name", GFLOAT_FORMATS)
def test_float64_rounds_as_in_gfloat(client, name, mode):
    x = hard_inputs(name, np.float64)
    for rule in ["saturate"] if name in WITHOUT_NAN else ["saturate", "nonfinite"]:
        wanted = gfloat.round_ndarray(
            GFLOAT_FORMATS[name], x, GFLOAT_MODES[mode], sat=rule == "saturate"
        )
        assert_same_floats(client.convert(x, name, rounding=mode, overflow=rule), wanted)


@pytest.mark.parametrize("name", WITH_NAN + WITHOUT_NAN)
def test_float32_rounds_as_in_ml_dtypes(client, name):
    x = hard_inputs(name, np.float32)
    actual = client.convert(x, name, overflow="nonfinite" if name in WITH_NAN else "saturate")
    assert_same_floats(actual, x.astype(getattr(ml_dtypes, name)))


@pytest.mark.parametrize("name", [*WITH_NAN, *WITHOUT_NAN, "float8_e8m0fnu", "float16"])
def test_every_code_means_what_it_does_in_ml_dtypes(client, name):
    assert_same_floats(client.convert(every_value(name), "float64"), every_value(name))


@pytest.mark.parametrize(
    ("values", "source", "target", "options", "wanted"),
    [
        ([np.inf, 2**31, np.nan], "float32", "int32", {}, [2**31 - 1, 2**31 - 1, 0]),
        ([np.nan], "float32", "int64", {}, [0]),
        ([300], "float32", "int8", {}, [127]),
        ([0.49999997, 8388609], "float32", "int32", {"rounding": "half-up"}, [0, 8388609]),
        ([0.49999997, 8388609], "float32", "int32", {"rounding": "add-half-floor"}, [1, 8388610]),
        ([63343.99805], "float64", "float16", {}, [63328]),
        ([1 + 2**-8 + 2**-40], "float64", "bfloat16", {}, [1.0078125]),
        ([464, 465], "float32", "float8_e4m3fn", {}, [448, 448]),
        ([464, 465], "float32", "float8_e4m3fn", {"overflow": "nonfinite"}, [448, np.nan]),
    ],
)
def test_cases_that_other_converters_get_wrong(client, values, source, target, options, wanted):
    actual = client.convert(np.array(values, source), target, **options)
    np.testing.assert_array_equal(actual.astype(np.float64), wanted)


def test_15_values_of_float4_take_8_bytes(client):
    values, counts = client.convert(np.full(15, 7, np.float32), "float4_e2m1fn", return_counts=True)
    assert pack(values).data.tobytes() == b"\x77" * 7 + b"\x07"
    assert counts == Counts(overflow=15, nan=0)
