// SIMD steps on a short run of float32 values, which stays in the first-level cache between them.
// With the cast kernels on either side they make up every scaled cast, whatever its types.
#pragma once

#include <array>
#include <cstdint>

#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/rules/scale_rule.h"
#include "narrowcast/kernels/rules/square_sum.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::Range;
using narrowcast::internal::RowRun;

// The kernels take a segment through each step in turn, while it is in the first-level cache.
inline constexpr int64_t kSegmentElements = 1024;
// A step may read and write this far past its last element.
inline constexpr int64_t kSegmentSlack = 16;

struct alignas(64) Segment : std::array<float, kSegmentElements + kSegmentSlack> {
  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(data()); }
};

using narrowcast::internal::kDigitBits;
static_assert(kSegmentElements <= int64_t{1} << (53 - kDigitBits), "digits must add up exactly");

struct Digits {
  double high = 0;
  double low = 0;
};

struct FloatOps {
  // Merges the run's values into `ranges`. Only kMinmax tells a range's two sides apart.
  void (*measure)(const float* values, const RowRun& run, ScaleRule rule, Range* ranges);
  // Gives each of the run's elements its block's entry; per_block[0] is the first block's.
  void (*spread)(const float* per_block, const RowRun& run, float* per_element);
  // Zero points may be null. With them, the quotient is rounded half to even, and NaN is kept.
  void (*divide)(float* values, const float* scales, const float* zero_points, int64_t count);
  void (*multiply)(float* values, const float* scales, const float* zero_points, int64_t count);
  // Subtracts `values` from `decoded`, then zeroes both where that is not finite and past the end.
  void (*subtract_finite)(float* values, float* decoded, int64_t count);
  // Sums the integer parts of value^2 * factor, and the next kDigitBits bits of each.
  Digits (*sum_squares)(const float* values, int64_t count, double factor);
};

const FloatOps& BestFloatOps();

}  // namespace narrowcast::cpu::internal
