// SIMD steps on a short run of float32 values, which stays in the first-level cache between them.
// With the cast kernels on either side they make up every scaled cast, whatever its types.
#pragma once

#include <array>
#include <cstdint>

#include "narrowcast/kernels/block_span.h"
#include "narrowcast/kernels/scale_rule.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::BlockSpan;
using narrowcast::internal::Range;

inline constexpr int64_t kChunkElements = 1024;
// A step may read and write this far past its last element.
inline constexpr int64_t kChunkSlack = 16;

struct alignas(64) Chunk : std::array<float, kChunkElements + kChunkSlack> {
  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(data()); }
};

inline constexpr int kSliceBits = 40;
static_assert(kChunkElements <= int64_t{1} << (53 - kSliceBits), "slices must add up exactly");

struct Slices {
  double high = 0;
  double low = 0;
};

struct FloatOps {
  // Merges the span's values into `ranges`. Only kMinmax tells a range's two sides apart.
  void (*measure)(const float* values, const BlockSpan& span, ScaleRule rule, Range* ranges);
  // Gives each of the span's elements its block's entry; per_block[0] is the first block's.
  void (*spread)(const float* per_block, const BlockSpan& span, float* per_element);
  // Zero points may be null. With them, the quotient is rounded half to even, and NaN is kept.
  void (*divide)(float* values, const float* scales, const float* zero_points, int64_t count);
  void (*multiply)(float* values, const float* scales, const float* zero_points, int64_t count);
  // Subtracts `values` from `decoded`, then zeroes both where that is not finite and past the end.
  void (*subtract_finite)(float* values, float* decoded, int64_t count);
  // Sums the integer parts of value^2 * factor, and the next kSliceBits bits of each.
  Slices (*slice_squares)(const float* values, int64_t count, double factor);
};

const FloatOps& BestFloatOps();

}  // namespace narrowcast::cpu::internal
