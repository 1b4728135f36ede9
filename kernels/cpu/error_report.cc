// Measures a quantize's error on the CPU.
#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/cpu/segment_readers.h"

namespace narrowcast::cpu::internal {
namespace {

using narrowcast::internal::SquareSum;

uint32_t LargestBits(const Segment& values, int64_t count) {
  Range range;
  BestFloatOps().measure(values.data(), {.width = count, .length = count}, ScaleRule::kAbsmax,
                         &range);
  return range.largest();
}

// The values are finite, and padded with zeros. It returns the bits of the largest magnitude.
uint32_t AddSquares(const Segment& values, int64_t count, SquareSum& sum) {
  const uint32_t largest = LargestBits(values, count);
  if (largest == 0) return 0;
  const int bin = SquareSum::BinOf(BitCast<float>(largest));
  const Digits digits = BestFloatOps().sum_squares(values.data(), count, SquareSum::FactorOf(bin));
  sum.Merge({bin, static_cast<uint64_t>(digits.high), static_cast<uint64_t>(digits.low)});
  return largest;
}

float FiniteOrZero(float value) { return std::isfinite(value) ? value : 0; }

void AddWindowNoise(std::span<const float> roots, SquareSum& sum) {
  ForEachSegment(std::ssize(roots), [&](int64_t first, int64_t count) {
    Segment noise{};
    std::ranges::transform(roots.subspan(first, count), noise.begin(), FiniteOrZero);
    AddSquares(noise, count, sum);
  });
}

void AddWeightedErrors(const Segment& values, const Segment& decoded, const ErrorWeights& weights,
                       int64_t columns, int64_t first, int64_t count, ErrorSums& sums) {
  Segment signal{};
  Segment noise{};
  int64_t column = first % columns;
  for (int64_t i = 0; i < count; ++i) {
    const float root = weights.columns[column].root;
    if (++column == columns) column = 0;
    if (!std::isfinite(decoded[i] - values[i])) continue;
    signal[i] = FiniteOrZero(values[i] * root);
    noise[i] = FiniteOrZero((decoded[i] - values[i]) * root);
  }
  AddSquares(signal, count, sums.signal);
  if (weights.window_noise.empty()) AddSquares(noise, count, sums.noise);
}

}  // namespace

void AddErrors(const ScaledCast& scaled, const uint8_t* input, const uint8_t* output,
               const Scales& scales, const ErrorWeights& weights, ErrorSums& sums) {
  const DefaultFloatEnvironment environment;
  const FloatOps& ops = BestFloatOps();
  ValueReader original(scaled.cast.from, input);
  ValueReader quantized(scaled.cast.to, output);
  ScaleReader block_scales(scaled, scales);
  Segment& values = original.values();
  Segment& errors = quantized.values();  // At first, the dequantized values.
  const bool weighted = weights.columns != nullptr;
  AddWindowNoise(weights.window_noise, sums.noise);
  ForEachSegment(scaled.grid.elements, [&](int64_t first, int64_t count) {
    original.Read(first, count);
    quantized.Read(first, count);
    block_scales.Read(first, count);
    ops.multiply(errors.data(), block_scales.scales(), block_scales.zero_points(), count);
    if (weighted)
      AddWeightedErrors(values, errors, weights, scaled.search.columns, first, count, sums);
    ops.subtract_finite(values.data(), errors.data(), count);
    if (!weighted) AddSquares(values, count, sums.signal);
    sums.largest_bits =
        std::max(sums.largest_bits,
                 weighted ? LargestBits(errors, count) : AddSquares(errors, count, sums.noise));
  });
}

}  // namespace narrowcast::cpu::internal
