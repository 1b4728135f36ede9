// Carries out a plan's steps, a band of rows at a time, so that memory does not grow with a tensor.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "narrowcast/client/checkpoint/plan.h"
#include "narrowcast/client/cpp/client.h"

namespace narrowcast::checkpoint {

// Thread-safe.
class StepRunner {
 public:
  // `advance` is told of input bytes as they are done, and returns false to give up.
  StepRunner(const Source& source, Client& client, const CallOptions& call,
             std::function<bool(int64_t)> advance)
      : source_(source), client_(client), call_(call), advance_(std::move(advance)) {}

  // The step's outputs have their offsets in `shard`.
  absl::StatusOr<QuantizationError> Run(const Step& step, const files::File& shard);

 private:
  absl::Status Copy(const Step& step, const files::File& shard) const;
  absl::StatusOr<QuantizationError> Quantize(const Step& step, const files::File& shard);
  absl::Status Dequantize(const Step& step, const files::File& shard) const;
  absl::StatusOr<float> SharedGlobalScale(const Step& step);
  absl::StatusOr<float> OwnGlobalScale(const StoredTensor& tensor) const;
  absl::Status Advance(int64_t bytes) const;

  const Source& source_;
  Client& client_;
  CallOptions call_;
  std::function<bool(int64_t)> advance_;

  absl::Mutex mutex_;
  std::map<const StoredTensor*, float> global_scales_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::checkpoint
