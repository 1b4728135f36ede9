// A sum of squares whose value does not depend on the order or grouping of its terms.
//
// The exponent range is divided into fixed bins of 40 bits. A term is cut at the bins' edges, each
// bin adds its digits as integers, and only the highest bin in use and the next are kept. A term
// therefore loses less than 2^-40 of the largest one, and the same amount in any order.
#pragma once

#include <cstdint>

namespace narrowcast::cpu::internal {

class SquareSum {
 public:
  // `values` are finite, and padded with zeros as FloatOps asks.
  void Add(const float* values, int64_t count);
  void Merge(const SquareSum& other);

  double total() const;
  float largest_magnitude() const { return largest_; }

 private:
  float largest_ = 0;
  int bin_ = 0;
  __uint128_t high_ = 0;
  __uint128_t low_ = 0;
};

}  // namespace narrowcast::cpu::internal
