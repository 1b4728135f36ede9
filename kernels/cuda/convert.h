// Casts on an NVIDIA GPU. Thread-safe. Each call queues one kernel on the stream and returns.
// Pointers are to memory that the current device can reach, of any alignment, and must not overlap.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/status/status.h"
#include "narrowcast/kernels/cast.h"

namespace narrowcast {

// Converts `num` floats with saturation, and NaN to 0. `rounding_up` selects
// Rounding::kAddHalfFloor; otherwise the fraction is cut off.
cudaError_t float_to_int8(const float* input, int8_t* output, int64_t num, bool rounding_up,
                          cudaStream_t stream = nullptr);
cudaError_t float_to_int32(const float* input, int32_t* output, int64_t num, bool rounding_up,
                           cudaStream_t stream = nullptr);

namespace gpu {

// Converts `count` elements, and adds to `*counts`, in device memory, unless that is null.
// Overflow::kError needs counts: once the stream is done, pass them to BreaksErrorRule.
absl::Status Convert(const Cast& cast, const void* input, void* output, int64_t count,
                     Counts* counts = nullptr, cudaStream_t stream = nullptr);

}  // namespace gpu
}  // namespace narrowcast
