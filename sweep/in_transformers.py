"""transformers as the loader. Its weights can be read back, so they are checked too."""

from pathlib import Path
from typing import Any

import torch

from sweep.models import output_of
from sweep.trial import Outcome, Trial, Verdict, judged

# Its dequantizer rounds to bfloat16 up to three times, where ours rounds once.
_WEIGHT_TOLERANCE = 0.02


class TransformersTrial(Trial):
    def _load(self, folder: Path) -> tuple[Any, set[str]]:
        """Also returns the keys that were missing or left over."""
        model, info = self.tiny.kind.from_pretrained(folder, output_loading_info=True)
        return model, {*info["missing_keys"], *info["unexpected_keys"]}

    def plain_output(self, folder: Path) -> torch.Tensor:
        return output_of(self._load(folder)[0], self.tiny.inputs)

    def compare(self, quantized: Path, copy: Path, tolerance: float) -> Outcome:
        try:
            model, stray = self._load(quantized)
            output = output_of(model, self.tiny.inputs)
        except Exception as error:  # Whatever a loader raises is its answer.
            return Outcome.raised(error)
        reference, usual_stray = self._load(copy)
        if stray - usual_stray:
            return Outcome(Verdict.WRONG, f"missing or left over: {min(stray - usual_stray)}")
        weights = model.state_dict()
        for name, wanted in reference.named_parameters():
            # It builds Llama 4's experts otherwise if they are quantized.
            if name in weights and name not in usual_stray and not weights[name].equal(wanted):
                error_size = (weights[name].float() - wanted.float()).norm()
                if not error_size <= _WEIGHT_TOLERANCE * wanted.float().norm():
                    return Outcome(Verdict.WRONG, f"other numbers in {name}")
        return judged(output, output_of(reference, self.tiny.inputs), tolerance)
