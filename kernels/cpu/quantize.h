// Scaled casts on the CPU. Thread-safe; each call runs on the calling thread. Buffers hold
// ByteSize(type, scaled.grid.elements) bytes, may have any alignment, and must not overlap.
#pragma once

#include "absl/status/statusor.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::cpu {

// round(x / scale) + zero_point
absl::StatusOr<Counts> Quantize(const ScaledCast& scaled, const void* input, void* output,
                                const Scales& scales);

// (q - zero_point) * scale
absl::StatusOr<Counts> Dequantize(const ScaledCast& scaled, const void* input, void* output,
                                  const Scales& scales);

// Takes the arguments of a Quantize that has run. Importance does not weight it.
absl::StatusOr<QuantizationError> MeasureError(const ScaledCast& scaled, const void* input,
                                               const void* output, const Scales& scales);

}  // namespace narrowcast::cpu
