// A sum of squares whose value does not depend on the order or grouping of its terms.
//
// The exponent range is divided into fixed bins of 40 bits. A term is cut at the bins' edges, each
// bin adds its digits as integers, and only the highest bin in use and the next are kept. A term
// therefore loses less than 2^-40 of the largest one, and the same amount in any order.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "narrowcast/kernels/host_device.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::internal {

inline constexpr int kDigitBits = 40;

class SquareSum {
 public:
  static constexpr int kBins = 15;

  // `largest` is a positive, finite magnitude.
  static NARROWCAST_HOST_DEVICE int BinOf(float largest) {
    return (ilogb(static_cast<double>(largest) * largest) - kLowestExponent) / kDigitBits;
  }
  // A square times this has its digit for `bin` as its integer part.
  static NARROWCAST_HOST_DEVICE double FactorOf(int bin) { return ldexp(1.0, -UnitExponent(bin)); }

  SquareSum() = default;
  // The sums of some terms' digits for their highest bin, and for the next.
  SquareSum(int bin, __uint128_t high, __uint128_t low) : bin_(bin), high_(high), low_(low) {}

  void Merge(const SquareSum& other) {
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

  double total() const {
    return std::ldexp(static_cast<double>(high_), UnitExponent(bin_)) +
           std::ldexp(static_cast<double>(low_), UnitExponent(bin_ - 1));
  }

 private:
  // Bin 0 starts here, below the square of the smallest float32.
  static constexpr int kLowestExponent = -320;
  static constexpr int UnitExponent(int bin) { return kLowestExponent + bin * kDigitBits; }

  int bin_ = 0;
  __uint128_t high_ = 0;
  __uint128_t low_ = 0;
};

// The error report of some elements. Pieces of a tensor may be merged in any order.
struct ErrorSums {
  void Merge(const ErrorSums& other) {
    largest_bits = std::max(largest_bits, other.largest_bits);
    signal.Merge(other.signal);
    noise.Merge(other.noise);
  }
  QuantizationError Result() const;

  uint32_t largest_bits = 0;  // Of the largest error's magnitude.
  SquareSum signal;
  SquareSum noise;
};

}  // namespace narrowcast::internal
