// The steps behind cpu::Quantize and cpu::Dequantize, for callers that hold a resolved cast and
// checked scales.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "narrowcast/kernels/cpu/square_sum.h"
#include "narrowcast/kernels/scale_rule.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::Range;

// The whole of a quantize or a dequantize.
Counts ConvertScaled(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                     const Scales& scales);

// Merges each block's elements into its entry of `ranges`.
void MeasureRanges(const ScaledCast& scaled, const uint8_t* input, Range* ranges);
Range MeasureTensor(const ScaledCast& scaled, const uint8_t* input);

// Writes each block's scale and zero point. Any global scale must be in place.
void ComputeScales(const ScaledCast& scaled, const Range* ranges, const Scales& scales);

// The scales of the blocks from `block` on.
Scales ScalesFrom(const ScaledCast& scaled, const Scales& scales, int64_t block);

// As FindRangeError, once all scales are in place.
absl::Status FindScaledRangeError(const ScaledCast& scaled, const uint8_t* input,
                                  const Scales& scales, int64_t first_index);

// Pieces of a tensor may be added in any order and give the same result.
class ErrorSums {
 public:
  void Add(const ScaledCast& scaled, const uint8_t* input, const uint8_t* output,
           const Scales& scales);
  void Merge(const ErrorSums& other);
  QuantizationError Result() const;

 private:
  SquareSum signal_;
  SquareSum noise_;
};

}  // namespace narrowcast::cpu::internal
