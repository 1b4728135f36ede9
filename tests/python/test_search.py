import subprocess

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import narrowcast
from narrowcast._kinds import kind_of
from tests.conftest import running
from tests.python.samples import DEVICES, WIDE_FLOATS, bits, near_the_top, parts
from tests.support import search_reference

TARGETS = [
    ("float4_e2m1fn", "nvfp4"),
    ("float4_e2m1fn", "mx-even"),
    ("int4", "absmax"),
    ("int4", "full-range"),
    ("int4", "minmax"),
    ("uint4", "minmax"),
    ("int2", "absmax"),
    ("int8", "absmax"),
    ("uint8", "minmax"),
]


def moments_of(activations, window):
    windows = search_reference.in_blocks(activations, window).transpose(1, 0, 2)
    return (windows.swapaxes(-1, -2) @ windows / len(activations)).astype(np.float32)


def activations_for(columns, random, tokens=512):
    """Correlated, and with columns of very different sizes."""
    mixed = random.standard_normal((tokens, 24)) @ random.standard_normal((24, columns))
    return (mixed + random.standard_normal((tokens, columns))) * random.lognormal(0, 1, columns)


@st.composite
def search_cases(draw):
    random = np.random.default_rng(draw(st.integers(0, 9999)))
    dtype, rule = draw(st.sampled_from(TARGETS))
    width = draw(st.sampled_from([16, 32, 64, 128]))
    shape = draw(st.sampled_from([1, 5, 17, 70])), draw(st.sampled_from([4, 36, 128, 192, 300]))
    x = random.standard_t(4, shape) * draw(st.sampled_from([1, 1, 1, 1e-40, 1e30]))
    x[random.integers(shape[0]), :width] *= draw(st.sampled_from([1, 0, 1e-39]))
    for special in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, -0.0]), max_size=2)):
        x.flat[random.integers(x.size)] = special
    activations = activations_for(shape[1], random, draw(st.sampled_from([512, 512, 3])))
    activations[:, : draw(st.sampled_from([0, 0, 5, 128]))] = 0
    activations *= draw(st.sampled_from([1, 1e-18, 1e15]))
    window = draw(st.sampled_from([0, 1, width, 128, 128, min(3 * width, 128), *[shape[1]] * 2]))
    importance = moments_of(activations, window) if window else None
    if window == 1:
        importance = importance.reshape(-1)
    elif window and draw(st.integers(0, 9)) == 5:  # No longer positive semidefinite.
        importance[0, 1, 2] = importance[0, 2, 1] = 50 * importance.max()
    if window == shape[1] and draw(st.booleans()):
        importance = importance[0]
    options = {"dtype": dtype, "rule": rule, "block_shape": (1, width)}
    if dtype != "float4_e2m1fn":
        options["scale_dtype"] = draw(st.sampled_from(["float32", "bfloat16", "float16"]))
    source = draw(st.sampled_from(WIDE_FLOATS))
    if draw(st.integers(0, 4)) == 2:
        x = np.where(np.isfinite(x), near_the_top(source, shape, random), x)
    with np.errstate(over="ignore"):
        x = x.astype(source)
    return x, options, importance


@settings(max_examples=150)
@given(search_cases())
def test_it_gives_the_references_bits(case):
    x, options, importance = case
    q = narrowcast.quantize(x, search=True, importance=importance, **options)
    plain = narrowcast.quantize(x, **options)
    scale, zero, values = search_reference.quantize(
        x, plain, options["dtype"], options["rule"], importance
    )
    assert bits(q.scale) == bits(scale)
    assert q.zero_point is None or np.array_equal(q.zero_point.astype(np.float32), zero)
    wanted = np.where(np.isnan(values), plain.values.astype(np.float32), values)
    if q.zero_point is not None:  # Which is what a NaN becomes.
        spread = zero.repeat(options["block_shape"][1], 1)[:, : x.shape[1]]
        wanted = np.where(np.isnan(values), spread, values)
    np.testing.assert_array_equal(q.values.astype(np.float32), wanted)


@given(search_cases())
def test_every_way_in_gives_the_same_bits(any_way, case):
    x, options, importance = case
    q, wanted = (
        way.quantize(x[None], search=True, importance=importance, report_error=True, **stacked)
        for stacked in [options | {"block_shape": (1, *options["block_shape"])}]
        for way in (any_way, narrowcast)
    )
    assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
    assert q.error.snr_db == pytest.approx(wanted.error.snr_db)
    assert bits(any_way.dequantize(q)) == bits(narrowcast.dequantize(wanted))


@pytest.mark.gpu
@settings(max_examples=300)
@given(search_cases())
def test_a_cuda_tensor_gives_the_cpus_bits(case):
    x, options, importance = case
    on_gpu = kind_of(torch.empty(0, device="cuda")).wrap(x)
    q, wanted = (
        narrowcast.quantize(t, search=True, importance=importance, report_error=True, **options)
        for t in (on_gpu, x)
    )
    assert (parts(q), q.counts, q.error) == (parts(wanted), wanted.counts, wanted.error)
    assert bits(narrowcast.dequantize(q)) == bits(narrowcast.dequantize(wanted))


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "int4-group128", "int4-group32-asym"])
def test_each_step_lowers_the_error_that_the_report_gives(scheme):
    random = np.random.default_rng(1)
    x, activations = (
        random.standard_t(5, (256, 128)).astype(np.float32),
        activations_for(128, random),
    )
    moments = moments_of(activations, 128)
    diagonal = moments[0].diagonal().copy()
    plain, searched, weighted, fed = results = [
        narrowcast.quantize(x, scheme, report_error=True, **options)
        for options in ({}, {"search": True}, {"importance": diagonal}, {"importance": moments})
    ]
    errors = [narrowcast.dequantize(q).astype(np.float64) - x for q in results]
    assert searched.error.snr_db > plain.error.snr_db
    outputs = [np.square(activations @ error.T).sum() for error in errors]
    assert 2 * outputs[3] < outputs[2] < outputs[1]

    signal = (diagonal * np.square(x, dtype=np.float64)).sum()
    damped = moments[0] + 0.01 * diagonal.mean() * np.eye(128)
    noises = (diagonal * errors[2] ** 2).sum(), (errors[3] @ damped * errors[3]).sum()
    for q, noise, error in zip((weighted, fed), noises, errors[2:], strict=True):
        assert q.error.snr_db == pytest.approx(10 * np.log10(signal / noise), abs=0.01)
        assert q.error.max_abs_error == pytest.approx(np.abs(error).max())


@pytest.mark.parametrize("scheme", ["nvfp4", "int4-group128-asym"])
def test_whole_rows_leave_less_error_than_windows_and_the_same_bits_on_any_threads(
    scheme, monkeypatch
):
    random = np.random.default_rng(4)
    x = random.standard_t(5, (700, 640)).astype(np.float32)
    activations = activations_for(640, random, 2048)
    moments = moments_of(activations, 640)[0]
    whole, windowed = (
        narrowcast.quantize(x, scheme, importance=each, report_error=True)
        for each in (moments, moments_of(activations, 128))
    )
    errors = [narrowcast.dequantize(q).astype(np.float64) - x for q in (whole, windowed)]
    assert (
        np.square(activations @ errors[0].T).sum()
        < 0.8 * np.square(activations @ errors[1].T).sum()
    )
    damped = moments + 0.01 * moments.diagonal().mean() * np.eye(640)
    ratio = (moments.diagonal() * x**2).sum() / (errors[0] @ damped * errors[0]).sum()
    assert whole.error.snr_db == pytest.approx(10 * np.log10(ratio), abs=0.01)
    for threads in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        assert parts(narrowcast.quantize(x, scheme, importance=moments)) == parts(whole)


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "int4-group128-asym"])
@pytest.mark.parametrize("shape", [(1, 132), (129, 256), (64, 1100), (700, 2048)])
def test_whole_rows_of_many_strips_give_the_cpus_bits_on_the_gpu(scheme, shape):
    random = np.random.default_rng(6)
    x = random.standard_t(5, shape).astype(np.float32)
    moments = moments_of(activations_for(shape[1], random), shape[1])[0]
    q, wanted = (
        narrowcast.quantize(t, scheme, importance=moments, report_error=True)
        for t in (torch.tensor(x, device="cuda"), x)
    )
    assert (parts(q), q.error) == (parts(wanted), wanted.error)
    moments[-1, 3] += moments.max()
    with pytest.raises(narrowcast.InvalidArgumentError, match="must be symmetric"):
        narrowcast.quantize(torch.tensor(x, device="cuda"), scheme, importance=moments)


def test_a_server_takes_whole_rows_while_their_moments_fit_in_a_message(build_dir, tmp_path):
    random = np.random.default_rng(5)
    with (
        running(build_dir / "bin/narrowcast-server", "--max_message_bytes=4MiB") as server,
        narrowcast.Client(server.address) as client,
    ):

        def by_cli(x, moments):
            np.save(tmp_path / "x.npy", x)
            np.save(tmp_path / "moments.npy", moments)
            command = [build_dir / "bin/narrowcast", "quantize", "x.npy", "-o", "q.safetensors"]
            command += ["--scheme=nvfp4", "--calibration=moments.npy", "--server", server.address]
            return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

        # These leave room for under 200 rows.
        x = random.standard_t(5, (500, 896)).astype(np.float32)
        moments = moments_of(activations_for(896, random), 896)[0]
        wanted = parts(narrowcast.quantize(x, "nvfp4", importance=moments))
        assert parts(client.quantize(x, "nvfp4", importance=moments)) == wanted
        assert by_cli(x, moments).returncode == 0
        assert [parts(q) for q in narrowcast.load(tmp_path / "q.safetensors").values()] == [wanted]

        x, moments = np.ones((4, 1024), np.float32), np.eye(1024, dtype=np.float32)
        cause = "importance has 4194304 bytes, which leaves no room for rows"
        with pytest.raises(narrowcast.ResourceExhaustedError, match=cause):
            client.quantize(x, "nvfp4", importance=moments)
        assert cause in by_cli(x, moments).stderr


def test_nvfp4s_search_is_nearly_as_good_as_trying_every_scale():
    x = np.random.default_rng(2).standard_t(3, (512, 256)).astype(np.float32)
    q = narrowcast.quantize(x, "nvfp4", search=True)
    blocks, grid = x.reshape(-1, 16), search_reference.Grid.of("float4_e2m1fn")
    scales = np.arange(1, 127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    errors = [
        np.square(grid.nearest(blocks / scale) * scale - blocks, dtype=np.float64).sum(1)
        for scale in scales * q.global_scale
    ]
    ours = np.square(narrowcast.dequantize(q) - x, dtype=np.float64).sum()
    assert ours < 1.005 * np.min(errors, 0).sum()


def nearly_singular(width, least, count, random):
    """Their mean diagonal is 1, and `count` of their eigenvalues are `least`."""
    basis = np.linalg.qr(random.standard_normal((width, width)))[0]
    values = np.full(width, (width - count * least) / (width - count))
    values[:count] = least
    moments = (basis * values) @ basis.T
    return ((moments + moments.T) / 2).astype(np.float32), (basis * values.clip(0)) @ basis.T


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "int4-group32", "int4-group32-asym"])
@pytest.mark.parametrize(("width", "count"), [(32, 1), (128, 1), (128, 8), (320, 40)])
def test_feedback_is_never_worse_than_the_search_alone(scheme, width, count, device):
    random = np.random.default_rng(3)
    x = random.standard_t(4, (200, width)).astype(np.float32)
    for least in (0.03, 0, -0.005, -0.0099, -0.00999, -0.01, -0.5):
        moments, semidefinite = nearly_singular(width, least, count, random)
        fed, alone = (
            narrowcast.dequantize(
                narrowcast.quantize(torch.tensor(x, device=device), scheme, importance=each)
            )
            .cpu()
            .double()
            .numpy()
            - x
            for each in (moments[None], moments.diagonal().copy())
        )
        by_row = [(error @ moments * error).sum(1) for error in (fed, alone)]
        assert (by_row[0] <= by_row[1] + 1e-5 * np.square(alone).sum(1)).all(), least
        assert (fed @ semidefinite * fed).sum() <= (alone @ semidefinite * alone).sum(), least


def test_negative_scales_are_stored_and_read_back(tmp_path):
    q = narrowcast.quantize(np.float32([[8, -3, 1, 0] * 8]), "int4-group32", search=True)
    assert q.scale < 0
    narrowcast.save(tmp_path / "q.safetensors", {"q": q})
    back = narrowcast.dequantize(narrowcast.load(tmp_path / "q.safetensors")["q"])
    np.testing.assert_array_equal(back, q.values.astype(np.float32) * q.scale)


@pytest.mark.parametrize("dtype", ["int2", "int4"])
def test_scales_that_are_searched_under_full_range_are_positive(dtype):
    x = np.float32([[8, -3, 1, 0] * 8, [-8, 3, 1, 0] * 8])
    q = narrowcast.quantize(x, "int4-group32", dtype=dtype, rule="full-range", search=True)
    assert (q.scale > 0).all()


def changed(array, index, value):
    array[index] = value
    return array


REFUSALS = [
    ({"importance": np.ones(63)}, r"importance has shape \[63\]"),
    ({"importance": np.ones((1, 32, 32))}, r"importance has shape \[1, 32, 32\]"),
    ({"importance": np.ones((8, 8, 8))}, "a multiple of the block's 16"),
    ({"importance": np.ones((1, 256, 256))}, "at most 128"),
    ({"importance": changed(np.ones(64), 3, -1)}, r"importance\[3\] is -1"),
    ({"importance": changed(np.ones(64), 3, np.inf)}, "must be finite"),
    ({"importance": changed(np.ones((1, 64, 64)), (0, 9, 2), np.nan)}, "must be finite"),
    ({"importance": changed(np.ones((1, 64, 64)), (0, 9, 9), -1)}, "cannot be negative"),
    ({"importance": changed(np.ones((1, 64, 64)), (0, 9, 2), 0.5)}, "must be symmetric"),
    ({"importance": np.ones((32, 32))}, r"but needs \[64\], \[64, 64\], or"),
    ({"scheme": "mxfp8"}, "would gain little for float8_e4m3fn"),
    ({"scheme": "int8-channel"}, "blocks of 16, 32, 64 or 128"),
    ({"block_shape": (2, 16)}, "one row high"),
    ({"rounding": "floor"}, "half-even"),
    ({"value_range": (-1, 1)}, "no use beside"),
]


@pytest.mark.parametrize(("options", "cause"), REFUSALS)
def test_what_cannot_be_searched_is_refused(any_way, options, cause):
    with pytest.raises(narrowcast.InvalidArgumentError, match=cause):
        any_way.quantize(np.ones((40, 64)), **{"scheme": "nvfp4", "search": True} | options)


@pytest.mark.gpu
def test_importance_on_the_gpu_is_checked_too():
    for options, cause in REFUSALS[:9]:
        importance = torch.tensor(options["importance"], device="cuda").float()
        with pytest.raises(narrowcast.InvalidArgumentError, match=cause):
            narrowcast.quantize(torch.ones(40, 64, device="cuda"), "nvfp4", importance=importance)


def test_an_empty_tensor_can_be_searched(any_way):
    for shape in ((0, 32), (3, 0)):
        q = any_way.quantize(np.ones(shape), "nvfp4", importance=np.ones(shape[1]))
        assert q.values.shape == shape
