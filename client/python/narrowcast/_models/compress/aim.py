"""What a layer should be rounded towards, given the inputs that it will really get.

Let X be a layer's inputs in the original model, and Y those in the model as it is quantized so far.
Its rounded weights Q should keep Q Y close to W X. Up to a constant, that error is the one of
(Q - W') Y, where W' is the least-squares solution. So the engine rounds W' with the moments of Y.
This is the idea of GPTAQ (Li et al., 2025) and Qronos (Zhang et al., 2025).
"""

import torch

from narrowcast._models.activations import as_nvfp4

# This share of the mean diagonal is added to the moments. It keeps W' near W, and the feedback
# small, in directions that the samples say little about.
_DAMPING = 0.1


def _add_products(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """Over their rows, in float32. A GPU's tensor cores take bfloat16 as it is."""
    if left.is_cuda and left.dtype == right.dtype == torch.bfloat16:
        total += torch.mm(left.T, right, out_dtype=torch.float32)
    else:
        total.addmm_(left.float().T, right.float())


def _weighted(rows: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
    return rows if weights is None else rows * weights.to(rows.dtype)


class Aim:
    """Sums over tokens, for the layers that share an input."""

    def __init__(self, name: str, matrix: torch.Tensor, quantizes_inputs: bool) -> None:
        """`matrix` is any of the layers'."""
        self._name, self._quantizes_inputs = name, quantizes_inputs
        columns = matrix.shape[1]
        self.largest_input = torch.zeros((), device=matrix.device)
        """It is measured only if the inputs are quantized."""
        self._moments = torch.zeros(columns, columns, device=matrix.device)
        self._drift = torch.zeros_like(self._moments)
        self._pull: torch.Tensor | None = None

    def add(
        self, original: torch.Tensor, quantized: torch.Tensor, weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The inputs in both models, with a row for each token, and what each token's error is
        multiplied by. Returns the quantized model's, so multiplied."""
        if self._quantizes_inputs:
            self.largest_input = self.largest_input.maximum(quantized.abs().max())
            # The global scale is not known yet. These tokens' own gives errors of the same size.
            quantized = as_nvfp4(quantized)
        y = _weighted(quantized, weights)
        _add_products(self._moments, y, y)
        _add_products(self._drift, _weighted(original - quantized, weights), y)
        return y

    def add_with_stream(
        self,
        original: torch.Tensor,
        quantized: torch.Tensor,
        original_stream: torch.Tensor,
        quantized_stream: torch.Tensor,
        factor: float,
    ) -> None:
        """For a layer whose output, times `factor`, is added to the residual stream. It is also to
        cancel the error that the stream has gathered.

        A few tokens, such as each sequence's first, may have a stream hundreds of times as large as
        the rest. Their errors would decide the fit, although the next norm divides them away. So a
        token whose stream is larger than the median counts for that much less.
        """
        size = original_stream.float().norm(dim=1, keepdim=True)
        share = torch.where(size > size.median(), size.median() / size, 1)
        y = self.add(original, quantized, share)
        if self._pull is None:
            self._pull = self._moments.new_zeros(original_stream.shape[1], y.shape[1])
        _add_products(self._pull, _weighted(original_stream - quantized_stream, share / factor), y)

    def solve(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """W', and the moments to round it with. There are none if every input was zero."""
        pull = weights @ self._drift + (0 if self._pull is None else self._pull)
        mean = self._moments.diagonal().mean()
        if not (mean.isfinite() and pull.isfinite().all()):
            raise ValueError(
                f"the inputs of {self._name!r} are not finite, or their squares exceed float32; "
                "look for NaN, inf or huge values in the weights before it"
            )
        if mean < torch.finfo(torch.float32).tiny:
            return weights, None
        moments = self._moments / (2 * mean)
        moments = moments + moments.T
        moments.diagonal().add_(_DAMPING)
        correction = torch.cholesky_solve(pull.T / mean, torch.linalg.cholesky(moments)).T
        return weights + correction, moments
