"""The slow imports that the vLLM check's workers are forked with. None of them may start CUDA."""

import importlib
import sys

# transformers imports torchao wherever it finds it, and that starts CUDA.
sys.modules["torchao"] = None  # type: ignore[assignment]
for name in ("vllm.entrypoints.llm", "vllm.v1.worker.gpu_worker"):
    importlib.import_module(name)
