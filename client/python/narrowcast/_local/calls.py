"""The package's own convert, quantize, dequantize and fake_quantize."""

from typing import Any

from narrowcast._dtypes import name_of
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import Kind, kind_of
from narrowcast._local import checked_scales, quick
from narrowcast._local.run import run
from narrowcast._operands import is_torch, storage_of
from narrowcast._operations import Operations, Request, Result
from narrowcast._results import Quantized
from narrowcast._torch.tracing import needs_gradient, needs_operators


class InProcess(Operations):
    _cast_quickly = staticmethod(quick.cast)

    def _kind_of(self, x: Any, differentiable: bool) -> Kind:
        storage = storage_of(x)
        if is_torch(storage) and (differentiable or needs_operators(storage)):
            from narrowcast._torch import traced

            return traced.KIND
        return kind_of(x)

    def _run(self, request: Request, out: Any, timeout: float | None) -> Result:
        if request.kind.is_traced:
            from narrowcast._torch import traced

            return traced.run(request)
        return run(request, out)

    def _have_filled(self, q: Quantized) -> None:
        if not self._kind_of(q.values, False).is_traced and kind_of(q.values).gpu is not None:
            checked_scales.remember(q, name_of(q.values.dtype))


class _Restoring(InProcess):
    """Its quantize gives the dequantized values as the values."""

    def _kind_of(self, x: Any, differentiable: bool) -> Kind:
        return super()._kind_of(x, needs_gradient(x))

    def _deliver(self, request: Request, paired: bool, out: Any, timeout: float | None) -> Result:
        request.restores, request.wants_counts = True, False
        return self._run(request, None, timeout)


_here, _restoring = InProcess(), _Restoring()
convert, quantize, dequantize = _here.convert, _here.quantize, _here.dequantize


def fake_quantize(x: Any, scheme: str | None = None, **options: Any) -> Any:
    """Gives the bits of dequantize(quantize(x, scheme, **options)), on a GPU in one pass.

    The gradient passes straight through.
    """
    if "out" in options or "report_error" in options:
        raise InvalidArgumentError("fake_quantize takes neither out nor report_error")
    restored = _restoring.quantize(x, scheme, **options).values
    return restored.to(x.dtype) if is_torch(x) else restored
