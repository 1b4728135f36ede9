// The steps behind cpu::Quantize and cpu::Dequantize, for callers that hold a resolved cast and
// checked scales.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "narrowcast/kernels/cpu/factor.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/rules/square_sum.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::ErrorSums;
using narrowcast::internal::Range;

// The whole of a quantize or a dequantize. A quantize adds its error to `sums`, unless that is
// null. If the importance is one window, `whole_row` may give its factor, which saves computing it.
Counts ConvertScaled(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                     const Scales& scales, ErrorSums* sums = nullptr,
                     const Factor* whole_row = nullptr);

// Merges each block's elements into its entry of `ranges`.
void MeasureRanges(const ScaledCast& scaled, const uint8_t* input, Range* ranges);
Range MeasureTensor(const ScaledCast& scaled, const uint8_t* input);

// Writes each block's scale and zero point. Any global scale must be in place.
void ComputeScales(const ScaledCast& scaled, const Range* ranges, const Scales& scales);

// The scales of the blocks from `block` on.
Scales ScalesFrom(const ScaledCast& scaled, const Scales& scales, int64_t block);

// As FindRangeError, once all scales are in place.
absl::Status FindScaledRangeError(const ScaledCast& scaled, const uint8_t* input,
                                  const Scales& scales);

struct ErrorWeights {
  const narrowcast::internal::ColumnWeights* columns = nullptr;  // With importance.
  // With feedback, the root of each row's noise in each window, in any order. They take the place
  // of the elements' own errors.
  std::span<const float> window_noise;
};

// Of a quantize that has run.
void AddErrors(const ScaledCast& scaled, const uint8_t* input, const uint8_t* output,
               const Scales& scales, const ErrorWeights& weights, ErrorSums& sums);

}  // namespace narrowcast::cpu::internal
