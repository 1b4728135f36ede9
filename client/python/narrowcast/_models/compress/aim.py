"""What a layer should be rounded towards, given the inputs that it will really get.

Let X be a layer's inputs in the original model, and Y those in the model as it is quantized so far.
Its rounded weights Q should keep Q Y close to W X. Up to a constant, that error is the one of
(Q - W') Y, where W' is the least-squares solution. So the engine rounds W' with the moments of Y.
This is the idea of GPTAQ (Li et al., 2025) and Qronos (Zhang et al., 2025).

With 4-bit activations, Y is rounded as a loader will round it. Later layers are not shown the error
of that. They would learn to cancel it for text like the samples, and the model would end further
from the original, most of all on other text.
"""

import torch

import narrowcast
from narrowcast._models.compress.outliers import sizes_of, within

# This share of the mean diagonal is added to the moments. It keeps W' near W, and the feedback
# small, in directions that the samples say little about.
_DAMPING = 0.1
# Most of a miss cannot be predicted, and a wide layer would fit it all the same, to the harm of the
# tokens that the samples lack. So W' is damped by this times the columns for each token, if that is
# more.
_DAMPING_BY_WIDTH = 12
# Attention's sinks are a few tokens that are hundreds of times as large as the rest. Their inputs
# would set the damping, and so stop all correction. And a token that is a sink in only one of the
# models has a miss that would outweigh all others together. So neither counts for more than this
# multiple of the median.
_OUTLIER = 16


def _add_products(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """Over their rows, in float32. A GPU's tensor cores take bfloat16 as it is."""
    if left.is_cuda and left.dtype == right.dtype == torch.bfloat16:
        total += torch.mm(left.T, right, out_dtype=torch.float32)
    else:
        total.addmm_(left.float().T, right.float())


def _times(rows: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    return rows * factors.to(rows.dtype)


class Aim:
    """Sums over tokens, for the layers that share an input. They come in batches, with a row for
    each token, and all through the same one of the two ways to add."""

    def __init__(self, name: str, matrix: torch.Tensor, quantizes_inputs: bool) -> None:
        """`matrix` is any of the layers', and is not rounded yet."""
        self._name, self._matrix, self._quantizes_inputs = name, matrix, quantizes_inputs
        columns = matrix.shape[1]
        self.largest_input = torch.zeros((), device=matrix.device)
        """It is measured only if the inputs are quantized."""
        self._moments = torch.zeros(columns, columns, device=matrix.device)
        # The misses times the inputs. Only for a layer that adds to the stream are they misses of
        # the output; the others' are of the input, which serves several layers.
        self._pull: torch.Tensor | None = None
        self._adds_to_stream = False
        self._tokens = 0

    def add(
        self, original: torch.Tensor, quantized: torch.Tensor, weights: torch.Tensor | None = None
    ) -> None:
        """The inputs in both models, and what each token's error is multiplied by."""
        y = self._as_given(quantized)
        self._add(y, original - y, within(sizes_of(y), _OUTLIER), weights)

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

        The next norm divides a token's error by the size of its stream, so one that is larger than
        the median counts for that much less. That size is the smaller of those before and after
        this layer: the layers that make a huge stream, and that cancel it again, must do so well.
        """
        self._adds_to_stream = True
        y, transposed = self._as_given(quantized), self._matrix.T.to(original.dtype)
        after = original_stream + factor * (original @ transposed)
        shares = within(sizes_of(original_stream).minimum(sizes_of(after)), 1)
        misses = (original - y) @ transposed + (original_stream - quantized_stream) / factor
        self._add(y, misses, shares.minimum(within(sizes_of(y), _OUTLIER)))

    def _as_given(self, quantized: torch.Tensor) -> torch.Tensor:
        if not self._quantizes_inputs:
            return quantized
        self.largest_input = self.largest_input.maximum(quantized.abs().max())
        # The global scale is not known yet. These tokens' own gives errors of the same size.
        restored: torch.Tensor = narrowcast.fake_quantize(quantized, "nvfp4")
        return restored

    def _add(
        self,
        y: torch.Tensor,
        misses: torch.Tensor,
        shares: torch.Tensor,
        weights: torch.Tensor | None = None,
    ) -> None:
        bounds = within(shares * sizes_of(misses), _OUTLIER)
        if weights is not None:
            shares = shares * weights
        y = _times(y, shares)
        if self._pull is None:
            self._pull = self._moments.new_zeros(misses.shape[1], y.shape[1])
        self._tokens += len(y)
        _add_products(self._moments, y, y)
        _add_products(self._pull, _times(misses, shares * bounds), y)

    def solve(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """W', and the moments to round it with. There are none if every input was zero."""
        if self._pull is None:
            return weights, None
        pull = self._pull if self._adds_to_stream else weights @ self._pull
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
        damped = moments.clone()
        damped.diagonal().add_(max(_DAMPING, _DAMPING_BY_WIDTH * len(moments) / self._tokens))
        correction = torch.cholesky_solve(pull.T / mean, torch.linalg.cholesky(damped)).T
        moments.diagonal().add_(_DAMPING)
        return weights + correction, moments
