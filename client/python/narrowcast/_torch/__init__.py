"""What only torch's tensors have. `tracing` is the one module here that does not import torch."""
