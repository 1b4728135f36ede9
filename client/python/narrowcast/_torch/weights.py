"""Carries out a checkpoint's plan on torch tensors, where they lie."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from narrowcast._dtypes import bits_of, name_of
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import on_torch_device
from narrowcast._local import calls, checked_scales
from narrowcast._local.many import quantize_each
from narrowcast._operands import as_numpy, checked_torch, is_torch, storage_of, torch_type
from narrowcast._results import Quantized
from narrowcast._scaling import Scaling
from narrowcast._steps import Form, Output, Step
from narrowcast._torch.tracing import is_distributed

Tensor = torch.Tensor

# So many weights are quantized together, and wait for the GPU once. It bounds the memory.
_ELEMENTS_AT_ONCE = 1 << 30


class _Sources(dict[str, Tensor]):
    """The tensors that some steps read, each gathered once."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__()
        self._given = given

    def __missing__(self, name: str) -> Tensor:
        tensor = self._given[name]
        tensor = tensor.detach() if is_torch(tensor) else on_torch_device(tensor, "cpu")
        self[name] = checked_torch(tensor.full_tensor() if is_distributed(tensor) else tensor)
        return self[name]

    def matrix_of(self, step: Step) -> Tensor:
        windows = []
        for source, row, rows, column, columns, transposed in step.parts:
            window = self[source]
            if window.shape != (rows, columns):
                stored = window.reshape(-1, window.shape[-1] if window.ndim > 1 else 1)
                window = stored[row : row + rows, column : column + columns]
            windows.append(window.T if transposed else window)
        return windows[0].contiguous() if len(windows) == 1 else torch.cat(windows)


def _batches(steps: list[Step]) -> Iterator[list[Step]]:
    """Steps that share a global scale are in the same one."""
    batch: list[Step] = []
    elements = 0
    for step in steps:
        if step.fused and step.index != step.fused[0]:
            continue
        for member in [steps[index] for index in step.fused] or [step]:
            batch.append(member)
            elements += member.matrices * member.rows * member.columns
        if elements >= _ELEMENTS_AT_ONCE:
            yield batch
            batch, elements = [], 0
    yield batch


def _largest_magnitudes(matrices: dict[Step, Tensor]) -> dict[int, float]:
    """By a step's index. Rounding would hide that a model is broken, so this refuses that."""
    on_device = defaultdict(list)
    for step, matrix in matrices.items():
        on_device[matrix.device].append(step)
    largest = {}
    for steps in on_device.values():
        norms = torch._foreach_norm([matrices[step] for step in steps], math.inf)
        for step, norm in zip(steps, torch.stack(norms).tolist(), strict=True):
            if not math.isfinite(norm):
                raise InvalidArgumentError(
                    f"tensor {step.name!r}: it holds {'NaN' if math.isnan(norm) else 'an infinity'}"
                    "; give `ignore` to leave it as it is"
                )
            largest[step.index] = norm
    return largest


def stored_global_scale(largest: float) -> float:
    """Of NVFP4 weights that reach so far. Checkpoints store its reciprocal, so that is finite."""
    scale = float(calls.quantize([largest], "nvfp4").global_scale[0])
    return max(scale, torch.finfo(torch.float32).tiny)


def _global_scales(steps: list[Step], largest: dict[int, float], device: Any) -> Tensor:
    shared = [max(largest[index] for index in step.fused) for step in steps]
    scale_for = {each: stored_global_scale(each) for each in set(shared)}
    tensor = torch.tensor([scale_for[each] for each in shared], dtype=torch.float32, device=device)
    valid = Scaling(True, (), None, None, None, None, tensor)
    checked_scales.remember(valid, "float4_e2m1fn", to_quantize=True)
    return tensor


def _quantize(matrices: dict[Step, Tensor]) -> dict[Step, Quantized]:
    largest = _largest_magnitudes(matrices)
    alike: dict[tuple[Form, Any], list[Step]] = defaultdict(list)
    for step, matrix in matrices.items():
        assert step.form is not None
        alike[step.form, matrix.device].append(step)
    results: dict[Step, Quantized] = {}
    for (form, device), steps in alike.items():
        options = {name: value for name, value in asdict(form).items() if value}
        scales = _global_scales(steps, largest, device) if steps[0].fused else None
        made = quantize_each([matrices[step] for step in steps], None, options, scales)
        results.update(zip(steps, made, strict=True))
    return results


def _offset(codes: Any) -> Tensor:
    """Bytes of signed codes, with the top bit of each code flipped."""
    bits = bits_of(name_of(codes.dtype))
    signs = sum(1 << bit for bit in range(bits - 1, 8, bits))
    flipped: Tensor = storage_of(codes).view(torch.uint8) ^ signs
    return flipped


def _zero_point_words(zero_point: Any) -> Tensor:
    bits = bits_of(name_of(zero_point.dtype))
    codes = calls.convert(zero_point, torch.int32) + (1 << bits - 1)
    per_word = 32 // bits
    padded = torch.nn.functional.pad(codes, (0, 0, 0, -len(codes) % per_word))
    shifts = torch.arange(0, 32, bits, dtype=torch.int32, device=codes.device)[:, None]
    words: Tensor = (padded.unflatten(0, (-1, per_word)) << shifts).sum(1, dtype=torch.int32)
    return words


def _stored(q: Quantized, output: Output) -> Tensor:
    match output.content:
        case "elements":
            tensor: Tensor = storage_of(q.values)
        case "offset elements":
            tensor = _offset(q.values)
        case "scales":
            tensor = q.scale
        case "inverse global scale":
            tensor = q.global_scale.reciprocal()
        case "shape":
            tensor = torch.tensor(q.values.shape).to(q.scale.device, non_blocking=True)
        case _:
            tensor = _zero_point_words(q.zero_point)
    return tensor.view(-1).view(torch_type(output.dtype)).view(output.shape)


def _plain(step: Step, sources: _Sources) -> Tensor:
    if step.is_copy:
        return sources[step.parts[0].source]
    (output,) = step.outputs
    tensor, counts = calls.convert(sources.matrix_of(step), output.dtype, return_counts=True)
    if counts.overflow > 0:
        raise InvalidArgumentError(
            f"tensor {step.name!r}: it holds numbers that are too large for {output.dtype}"
        )
    return tensor.view(output.shape)  # type: ignore[no-any-return]


def run_steps(steps: list[Step], tensors: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for batch in _batches(steps):
        sources = _Sources(tensors)
        results = _quantize({step: sources.matrix_of(step) for step in batch if step.form})
        for step in batch:
            from_torch = is_torch(tensors[step.parts[0].source])
            for output in step.outputs:
                tensor = _stored(results[step], output) if step.form else _plain(step, sources)
                yield output.name, tensor if from_torch else as_numpy(tensor)
