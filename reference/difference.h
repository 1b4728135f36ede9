// How two tensors differ, element by element.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "narrowcast/engine/request.h"

namespace narrowcast::reference {

// Elements are equal if they have one value, whatever their types. The two zeros differ, and any
// NaN equals any other.
struct Difference {
  struct Example {
    int64_t index = 0;
    std::string first;
    std::string second;
  };

  // Takes in `count` elements of each, whose first has the index `start` in the whole tensors.
  absl::Status Add(DataType first_type, const void* first, DataType second_type, const void* second,
                   int64_t start, int64_t count);
  void Merge(const Difference& other);

  int64_t elements = 0;
  int64_t differing = 0;
  std::optional<Example> example;  // The differing element with the lowest index.
  QuantizationError error;         // Of the second from the first, where both are finite.
};

struct TensorComparison {
  std::string name;
  Shape shape;
  std::string mismatch;  // Why it could not be compared, such as "only in the first".
  Difference difference;
  std::optional<QuantizationError> output_error;  // If there are moments for it: see OutputError.

  bool same() const { return mismatch.empty() && difference.differing == 0; }
};

// Empty if tensors of these shapes can be compared. Null is a tensor that is missing.
std::string ShapeMismatch(const Shape* first, const Shape* second);

}  // namespace narrowcast::reference
