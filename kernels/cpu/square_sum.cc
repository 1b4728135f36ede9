#include "narrowcast/kernels/cpu/square_sum.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "narrowcast/kernels/cpu/float_ops.h"

namespace narrowcast::cpu::internal {
namespace {

// Bin 0 starts here, below the square of the smallest float32.
constexpr int kLowestExponent = -320;

int UnitExponent(int bin) { return kLowestExponent + bin * kDigitBits; }

}  // namespace

void SquareSum::Add(const float* values, int64_t count) {
  const FloatOps& ops = BestFloatOps();
  Range range;
  ops.measure(values, {.width = count, .length = count}, ScaleRule::kAbsmax, &range);
  if (range.largest() == 0) return;
  SquareSum part;
  part.largest_ = std::bit_cast<float>(range.largest());
  const double square = static_cast<double>(part.largest_) * part.largest_;
  part.bin_ = (std::ilogb(square) - kLowestExponent) / kDigitBits;
  const Digits digits = ops.sum_squares(values, count, std::ldexp(1.0, -UnitExponent(part.bin_)));
  part.high_ = static_cast<uint64_t>(digits.high);
  part.low_ = static_cast<uint64_t>(digits.low);
  Merge(part);
}

void SquareSum::Merge(const SquareSum& other) {
  largest_ = std::max(largest_, other.largest_);
  if (other.bin_ > bin_) {
    low_ = other.bin_ == bin_ + 1 ? high_ : 0;
    high_ = 0;
    bin_ = other.bin_;
  }
  if (other.bin_ == bin_) {
    high_ += other.high_;
    low_ += other.low_;
  } else if (other.bin_ == bin_ - 1) {
    low_ += other.high_;
  }
}

double SquareSum::total() const {
  return std::ldexp(static_cast<double>(high_), UnitExponent(bin_)) +
         std::ldexp(static_cast<double>(low_), UnitExponent(bin_ - 1));
}

}  // namespace narrowcast::cpu::internal
