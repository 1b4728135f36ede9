// How far a change in a layer's weights moves its outputs, by the second moments of its inputs.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/engine/request.h"

namespace narrowcast::reference {

class OutputError {
 public:
  // `importance` is as a quantize of rows with so many columns takes it.
  static absl::StatusOr<OutputError> For(const engine::Tensor& importance, int64_t columns);

  // Takes in whole rows of both weights, `count` elements in all. Elements that are not finite in
  // both are left out.
  absl::Status Add(DataType first_type, const void* first, DataType second_type, const void* second,
                   int64_t count);

  // The mean squares of the first weight's outputs, and of the second's difference from them.
  // max_abs_error is not known, and is 0.
  QuantizationError Result() const;

 private:
  // v^T H v, where H has the windows of moments along its diagonal.
  double Energy(const float* row) const;

  Search search_;
  std::vector<float> moments_;
  QuantizationError energies_;
};

}  // namespace narrowcast::reference
