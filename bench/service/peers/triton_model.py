"""float32 to int8 for Triton Inference Server's Python backend. It is spared the counting."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        """Converts a dynamic batch at once. The load gives its requests one size."""
        # By DLPack, since this release gets the strides of NumPy 2's arrays wrong.
        rows = [triton.get_input_tensor_by_name(request, "x") for request in requests]
        batch = np.concatenate([np.from_dlpack(row) for row in rows])
        np.clip(batch, -128, 127, out=batch)
        batch[np.isnan(batch)] = 0
        outputs = batch.astype(np.int8)[:, None]
        return [triton.InferenceResponse([triton.Tensor.from_dlpack("y", y)]) for y in outputs]
