"""The slow imports that workers are forked with. None of them may start CUDA."""

import importlib
import sys

# transformers imports torchao wherever it finds it, and that starts CUDA.
sys.modules["torchao"] = None  # type: ignore[assignment]
for name in (
    "compressed_tensors.compressors",
    "transformers.integrations.compressed_tensors",
    "transformers.modeling_layers",
    "transformers.processing_utils",
):
    importlib.import_module(name)
importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("")
# Some models ask this as they run, even on the CPU, and the question starts CUDA.
vars(sys.modules["transformers.utils.import_utils"])["is_cuda_stream_capturing"] = lambda: False
