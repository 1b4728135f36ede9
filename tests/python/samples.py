import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from narrowcast import SCHEMES, pack

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
X = np.arange(-300, 300, dtype=np.float32).reshape(4, 10, 15) * np.float32(0.75)


def reference(x):
    return np.floor(np.asarray(x, np.float64) + 0.5).clip(-128, 127).astype(np.int8)


@st.composite
def quantize_cases(draw):
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=40))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    x = (random.standard_normal(shape) * draw(st.sampled_from([0, 1e-40, 1, 1e30]))).astype(
        np.float32
    )
    for special in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0]), max_size=2)):
        x.flat[random.integers(x.size)] = special
    options = draw(
        st.sampled_from([{"scheme": s} for s in SCHEMES] + [{"dtype": "uint4", "rule": "minmax"}])
    )
    block = [draw(st.sampled_from([-1, 1, 2, 7, 32])) for _ in shape]
    return x.astype(draw(st.sampled_from([np.float32, ml_dtypes.bfloat16]))), {
        **options,
        "block_shape": block,
    }


@st.composite
def strided(draw, x):
    """The same values, in another order in memory, with gaps, or in the other byte order."""
    order = draw(st.permutations(range(x.ndim)))
    steps = [draw(st.sampled_from([1, 2, -1, -3])) for _ in order]
    dtype = x.dtype.newbyteorder(draw(st.sampled_from("<>"))) if x.dtype == np.float32 else x.dtype
    memory = np.zeros(
        [x.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], dtype
    )
    view = memory[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = x
    return view


def bits(tensor):
    packed = pack(tensor).on_host()
    return packed.dtype, packed.shape, packed.data.tobytes()


def parts(q):
    """Of any kind of tensor, on any device."""
    return [
        None if t is None else bits(t) for t in (q.values, q.scale, q.zero_point, q.global_scale)
    ]


WIDE_FLOATS = [np.float32, ml_dtypes.bfloat16, np.float16]


def near_the_top(dtype, shape, random):
    """In float64. Each row reaches the type's largest magnitude, or up to a quarter less."""
    x = random.uniform(random.choice([-1.3, -0.4, 0], (shape[0], 1)), 1.3, shape).clip(-1, 1)
    sizes = random.uniform(0.75, 1.2, (shape[0], 1)).clip(0, 1) * random.choice(
        [-1, 1], (shape[0], 1)
    )
    return x * sizes * float(ml_dtypes.finfo(dtype).max)
