// Picks the tuned kernels that quantize and dequantize in one pass.
#include "narrowcast/kernels/cuda/device/quantize_kernels.cuh"

namespace narrowcast::gpu::internal {

QuantizeKernels RestoreKernelsFor(const Cast& cast, bool has_zero_points) {
  QuantizeKernels kernels;
  if (!has_zero_points) PickSymmetricKernels<true>(cast, kernels);
  return kernels;
}

}  // namespace narrowcast::gpu::internal
