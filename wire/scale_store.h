// Holds the scales of one conversion in the kernels' layout, between a request and its response.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "narrowcast/kernels/scale_rule.h"
#include "narrowcast/wire/conversion.h"
#include "narrowcast/wire/tensors.h"

namespace narrowcast::wire {

class ScaleStore {
 public:
  // The most memory that a store takes, with the ranges that its scales are computed from.
  static int64_t PeakBytes(const Conversion& conversion);

  // Checks the values that `given` has, and makes room for the rest. Scales that follow from
  // given ranges are computed here, and scaled() then says that they are given.
  absl::Status Load(const Conversion& conversion, const v1::Scaling& given);

  const ScaledCast& scaled() const { return scaled_; }
  Scales pointers();

  // The scaling for a quantize's response. It empties the store.
  v1::Scaling TakeScaling(const Conversion& conversion, const v1::Scaling& given);

 private:
  absl::Status LoadZeroPoints(const v1::Tensor& given);
  absl::Status ComputeFromRanges(const v1::Tensor& given);

  ScaledCast scaled_;
  Buffer scale_;
  std::vector<int32_t> zero_points_;
  bool has_global_scale_ = false;
  float global_scale_ = 1;
};

}  // namespace narrowcast::wire
