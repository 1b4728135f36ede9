// Scaled casts on an NVIDIA GPU. Thread-safe. Each call queues its kernels on the stream and
// returns. Pointers are to memory that the current device can reach, and are aligned to their
// elements; aligned to 16 bytes, they get the tuned kernels.
//
// Given scales lie in device memory, so they are not checked: each must be positive and finite
// (or, to dequantize, an e8m0 NaN), and each zero point within its type's range. Nor is importance
// checked. Integers under 8 bits may also be dequantized by negative scales.
#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::gpu {

// `counts` is as for gpu::Convert. If a block does not fit on chip, a global scale is computed or
// there is a search, scratch memory comes from the stream's pool.
absl::Status Quantize(const ScaledCast& scaled, const void* input, void* output,
                      const Scales& scales, Counts* counts = nullptr,
                      cudaStream_t stream = nullptr);

absl::Status Dequantize(const ScaledCast& scaled, const void* input, void* output,
                        const Scales& scales, Counts* counts = nullptr,
                        cudaStream_t stream = nullptr);

}  // namespace narrowcast::gpu
