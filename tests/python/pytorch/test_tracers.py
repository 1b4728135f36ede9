"""Whatever traces or transforms a call gets its real result."""

import subprocess
import sys

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import narrowcast
from tests.python.samples import DEVICES, bits, parts

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
beyond_torch_2_7 = pytest.mark.xfail(
    torch.__version__ < "2.8",
    reason="torch 2.7 cannot compile MX scales, or return a Quantized from a trace",
    strict=True,
)


def every_call(x):
    by_hand = narrowcast.quantize(x, dtype="uint8", scale=0.5, zero_point=3)
    quantized = [narrowcast.quantize(x, s) for s in ("nvfp4", "int4-group32-asym", "fp8-channel")]
    nibbles = narrowcast.convert(x, "int4", rounding="floor")
    return (
        *map(narrowcast.dequantize, [by_hand, *quantized]),
        quantized[0].values.data,
        quantized[1].scale,
        narrowcast.convert(x, torch.bfloat16),
        narrowcast.convert(nibbles, "float16"),
        narrowcast.convert(x.T, "bf16", rounding="stochastic", seed=2**64 - 1, first_index=6),
        narrowcast.convert(x, "int8", out=torch.empty_like(x, dtype=torch.int8)),
        narrowcast.fake_quantize(x, "mxfp4"),
        narrowcast.fake_quantize(x, "int8", value_range=(-1, 2)),
        *narrowcast.convert_many([x, x + 1], "float16"),
        *narrowcast.dequantize_many(narrowcast.quantize_many([x, x + 1], "mxfp8")),
    )


class Calls(torch.nn.Module):
    def __init__(self, function=every_call):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compiled(example, **options):
    torch.compiler.reset()
    function = torch.compile(every_call, fullgraph=True, **options)
    function(example)
    return function


ROWS = ({0: torch.export.Dim.AUTO},)
TRACERS = {
    "compile": compiled,
    "compile, dynamic": lambda x: compiled(x, dynamic=True, backend="aot_eager"),
    "export": lambda x: torch.export.export(Calls(), (x,), dynamic_shapes=ROWS).module(),
    "export, strict": lambda x: torch.export.export(Calls(), (x,), strict=True).module(),
    "make_fx": make_fx(every_call),
    "make_fx, symbolic": make_fx(every_call, tracing_mode="symbolic"),
    "make_fx, pre-dispatch": make_fx(every_call, pre_dispatch=True),
    "jit.trace": lambda x: torch.jit.trace(every_call, x),
}
ANY_ROWS = ("compile, dynamic", "export", "make_fx, symbolic", "jit.trace")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "tracer", [pytest.param(t, marks=[beyond_torch_2_7] * (t == "compile")) for t in TRACERS]
)
def test_a_trace_computes_from_its_new_input(tracer, device):
    traced = TRACERS[tracer](torch.zeros(6, 64, device=device))
    for rows in (6, 9) if tracer in ANY_ROWS else (6,):
        x = 3 * torch.randn(rows, 64, device=device)
        assert list(map(bits, traced(x))) == list(map(bits, every_call(x.cpu())))


@pytest.mark.parametrize("device", DEVICES)
def test_every_operator_passes_opcheck(device):
    calls = {}

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "narrowcast":
                calls[func, args[1], args[3]] = args
            return func(*args, **kwargs or {})

    x = torch.randn(4, 32, device=device)
    with Recording():
        narrowcast.convert(x, "bfloat16")
        narrowcast.fake_quantize(x, "nvfp4")
        narrowcast.dequantize(narrowcast.quantize(x, "int4-group32-asym"))
    assert len({func for func, *_ in calls}) == 4
    for (func, *_), (first, *rest) in calls.items():
        has_gradient = func.name() in ("narrowcast::convert", "narrowcast::fake_quantize")
        torch.library.opcheck(func, (first.clone().requires_grad_(has_gradient), *rest))


def test_fake_tensors_get_the_types_and_shapes_of_real_ones():
    x = torch.randn(6, 64)
    with FakeTensorMode() as mode:
        fake = mode.from_tensor(x)
        inside = every_call(fake)
    forms = [[(y.dtype, y.shape) for y in results] for results in (inside, every_call(x))]
    assert forms[0] == forms[1]
    assert narrowcast.convert(fake, "int8").fake_mode is mode


def test_vmap_gives_each_slice_its_own_scale():
    x = torch.randn(3, 4, 32) * torch.tensor([1, 10, 100])[:, None, None]
    got = torch.func.vmap(lambda each: narrowcast.fake_quantize(each, "int8"))(x)
    assert torch.equal(got, torch.stack([narrowcast.fake_quantize(each, "int8") for each in x]))


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensor_whose_storage_was_freed_is_refused(device):
    whole = torch.randn(4, 32, device=device)
    views = [whole, whole[1:], whole[1:], whole.T]
    whole.untyped_storage().resize_(0)
    for call in (
        *(lambda view=view: narrowcast.convert(view, "bf16") for view in views),
        lambda: narrowcast.quantize_many(views[1:3], "nvfp4"),
        lambda: narrowcast.convert(torch.ones(3, 32, device=device), "f32", out=views[1]),
    ):
        with pytest.raises(narrowcast.InvalidArgumentError, match="no data of its own"):
            call()


def test_what_cannot_be_traced_says_so(client):
    x = torch.randn(4, 32)
    with pytest.raises(narrowcast.InvalidArgumentError, match="server cannot be traced"):
        make_fx(lambda x: client.convert(x, "int8"))(x)
    with pytest.raises(narrowcast.InvalidArgumentError, match="report_error"):
        make_fx(lambda x: narrowcast.quantize(x, "int8", report_error=True).values)(x)


@beyond_torch_2_7
def test_a_result_leaves_a_compiled_function_whole():
    def quantize(x):
        return narrowcast.quantize(x, "nvfp4", global_scale=1e-4, rounding="stochastic")

    x = torch.randn(4, 32)
    q = torch.compile(quantize, fullgraph=True, backend="aot_eager")(x)
    wanted = narrowcast.quantize(x, "nvfp4", global_scale=1e-4, rounding="stochastic", seed=q.seed)
    assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
    assert q.counts.overflow > 0
    restore = torch.compile(lambda q: narrowcast.dequantize(q), fullgraph=True, backend="aot_eager")
    assert bits(restore(q)) == bits(narrowcast.dequantize(wanted))


@beyond_torch_2_7
def test_an_exported_program_runs_in_another_process(root, tmp_path):
    x = torch.randn(4, 32)
    program = torch.export.export(Calls(lambda x: narrowcast.quantize(x, "nvfp4")), (x,))
    torch.export.save(program, tmp_path / "program.pt2")
    script = f"""
import sys, narrowcast
assert not {{"torch", "grpc"}} & set(sys.modules)
import narrowcast.ops, torch
x = torch.randn(4, 32)
q = torch.export.load({str(tmp_path / "program.pt2")!r}).module()(x)
assert torch.equal(narrowcast.dequantize(q), narrowcast.fake_quantize(x, "nvfp4"))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=root / "client/python")
