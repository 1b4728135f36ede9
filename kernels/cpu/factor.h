// A window's factor on the CPU, for windows of any width. WindowFactor has the definition.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::cpu::internal {

// Calls a function for each index under a count, in any order and perhaps on several threads.
using ForEach = absl::FunctionRef<void(int64_t, absl::FunctionRef<void(int64_t)>)>;

inline void InTurn(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  for (int64_t index = 0; index < count; ++index) body(index);
}

// The upper triangle of a square matrix, column after column. It is cut into square tiles, and
// those on the diagonal are stored whole. What lies under the diagonal means nothing.
class Triangle {
 public:
  static constexpr int kTile = 16;

  static constexpr int64_t Elements(int64_t width) {
    return Start(narrowcast::internal::DivideUp(width, kTile) * kTile);
  }

  explicit Triangle(int64_t width) : values_(Elements(width)) {}

  float* column(int64_t index) { return &values_[Start(index)]; }
  const float* column(int64_t index) const { return &values_[Start(index)]; }
  void Clear() { values_.assign(values_.size(), 0); }

 private:
  static constexpr int64_t Start(int64_t column) {
    const int64_t tile = column / kTile;
    return (tile * kTile / 2 + column % kTile) * (tile + 1) * kTile;
  }

  std::vector<float> values_;
};

// Threads may share one. Its bits do not depend on `for_each`.
struct Factor {
  Factor(const narrowcast::internal::Importance& importance, int64_t window, ForEach for_each);

  int width;
  std::vector<int> order;
  std::vector<double> weight;
  Triangle u;
};

}  // namespace narrowcast::cpu::internal
