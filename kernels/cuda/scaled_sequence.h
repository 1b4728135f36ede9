// All the kernels of one resolved scaled cast that has its launches to itself: any search, the
// conversion, and any error report.
#pragma once

#include "narrowcast/kernels/cuda/error_report.h"
#include "narrowcast/kernels/cuda/scaled_launch.h"

namespace narrowcast::gpu::internal {

// Its pointers are to GPU memory.
struct ScaledSequence {
  // How much scratch it needs, aligned to 16 bytes and not zeroed.
  int64_t ScratchBytes() const;
  cudaError_t Launch(void* scratch, cudaStream_t stream) const;

  ScaledCast scaled;
  const void* input = nullptr;
  void* output = nullptr;
  Scales scales;
  // Each of these may be null, and otherwise starts as zeros.
  Counts* counts = nullptr;
  DeviceErrorSums* error_sums = nullptr;
  uint32_t* importance_fault = nullptr;
  // Unless it is null, a quantize writes its dequantized values here, and need not write `output`.
  void* restored = nullptr;
  Group group;  // Of one member, if there is a search or an error report.
};

}  // namespace narrowcast::gpu::internal
