"""What a layer should be rounded towards, given the inputs that it will really get.

Let X be a layer's inputs in the original model, and Y those in the model as it is quantized so far.
Its rounded weights Q should keep Q Y close to W X. Up to a constant, that error is the one of
(Q - W') Y, where W' is the least-squares solution. So the engine rounds W' with the moments of Y.
This is the idea of GPTAQ (Li et al., 2025) and Qronos (Zhang et al., 2025).
"""

import torch

# This share of the mean diagonal is added to the moments. It keeps W' near W, and the feedback
# small, in directions that the samples say little about.
_DAMPING = 0.1


class Aim:
    """Sums over tokens, for the layers that share an input."""

    def __init__(self, name: str, columns: int, device: torch.device) -> None:
        self._name = name
        self._moments = torch.zeros(columns, columns, device=device)
        self._drift = torch.zeros_like(self._moments)
        self._pull: torch.Tensor | int = 0

    def add(self, original: torch.Tensor, quantized: torch.Tensor) -> None:
        """The inputs in both models, with a row for each token."""
        y = quantized.float()
        self._moments.addmm_(y.T, y)
        self._drift.addmm_((original.float() - y).T, y)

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
        stream = original_stream.float()
        size = stream.norm(dim=1, keepdim=True)
        share = torch.where(size > size.median(), size.median() / size, 1)
        y = quantized * share
        self.add(original * share, y)
        self._pull = self._pull + ((stream - quantized_stream) * share / factor).T @ y

    def solve(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """W', and the moments to round it with. There are none if every input was zero."""
        pull = weights @ self._drift + self._pull
        mean = self._moments.diagonal().mean()
        if not (mean.isfinite() and pull.isfinite().all()):
            raise ValueError(
                f"the inputs of {self._name!r} are not finite, or their squares exceed float32; "
                "look for NaN, inf or huge values in the weights before it"
            )
        if mean < torch.finfo(torch.float32).tiny:
            return weights, None
        moments = (self._moments / mean + self._moments.T / mean) / 2
        moments.diagonal().add_(_DAMPING)
        correction = torch.cholesky_solve(pull.T / mean, torch.linalg.cholesky(moments)).T
        return weights + correction, moments
