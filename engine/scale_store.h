// Holds the scales of one conversion in the kernels' layout, between a request and its result.
//
// Its steps are Load, MakeTask and TakeResult, in that order. The task points into the store, so
// the store must not move or end while the task runs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/engine/cutting/totals.h"
#include "narrowcast/engine/task.h"

namespace narrowcast::engine {

class ScaleStore {
 public:
  // The most memory that a store takes, with the ranges that its scales are computed from.
  static int64_t PeakBytes(const Conversion& conversion);

  // Checks the values that `given` has, and makes room for the rest. Scales that follow from
  // given ranges are computed here, and the task then says that they are given.
  absl::Status Load(const Conversion& conversion, const Scaling& given);

  // After Load, for a task that is to run in this process: factors a wide window once for all its
  // pieces, which can take seconds. It does nothing for any other conversion. PeakBytes leaves the
  // factor out: it is smaller than the given importance, which the caller may free beforehand.
  void FactorWideWindow(cpu::internal::ForEach for_each);

  // The task for the whole tensor.
  Task MakeTask(const Request& request, TensorBytes input, TensorBytes output);

  // Once the task has run. The result has no output yet. It empties the store.
  Result TakeResult(const Request& request, const Conversion& conversion, const Totals& totals,
                    std::string device);

 private:
  Scales pointers();
  absl::Status LoadZeroPoints(const Tensor& given);
  absl::Status ComputeFromRanges(const Tensor& given);
  Scaling TakeScaling(const Conversion& conversion, const Scaling& given);

  ScaledCast scaled_;
  Buffer scale_;
  std::vector<int32_t> zero_points_;
  bool has_global_scale_ = false;
  float global_scale_ = 1;
  std::vector<float> importance_;
  std::unique_ptr<cpu::internal::Factor> factor_;
  std::vector<internal::Range> given_ranges_;
};

}  // namespace narrowcast::engine
