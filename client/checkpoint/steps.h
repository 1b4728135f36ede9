// Carries out a plan's steps, a band of rows at a time, so that memory does not grow with a tensor.
//
// All threads go through the steps in order and share each one's bands. So a few large tensors keep
// every core busy, and memory depends on the tensors' shapes but not on their number.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "narrowcast/client/checkpoint/band_buffers.h"
#include "narrowcast/client/checkpoint/plan.h"
#include "narrowcast/client/checkpoint/shared_parts.h"
#include "narrowcast/kernels/scale_rule.h"

namespace narrowcast::checkpoint {

// As Client::ConvertInto. Many threads call it at once.
using Converter = std::function<absl::StatusOr<v1::ConvertResponse>(const v1::ConvertRequest&,
                                                                    absl::Span<uint8_t>)>;

// Thread-safe.
class StepRunner {
 public:
  // `advance` is told of input bytes as they are done, and returns false to give up.
  StepRunner(const Source& source, const Plan& plan, Converter convert,
             std::function<bool(int64_t)> advance);

  // Does what is left of a step, whose outputs have their offsets in `shard`. Only the thread that
  // completes it gets its result.
  absl::StatusOr<std::optional<QuantizationError>> Join(const Step& step, const files::File& shard,
                                                        BandBuffers& buffers);

 private:
  struct Shared {
    SharedParts parts;
    absl::Mutex mutex;
    std::map<int64_t, QuantizationError> errors ABSL_GUARDED_BY(mutex);  // By band.
    internal::Range range ABSL_GUARDED_BY(mutex);
  };
  struct Band;

  static int64_t BandCount(const Step& step);
  static Band BandOf(const Step& step, int64_t index);

  absl::Status Copy(const Step& step, int64_t part, const files::File& shard,
                    BandBuffers& buffers) const;
  absl::StatusOr<QuantizationError> Quantize(const Step& step, const Band& band, float global,
                                             const files::File& shard, BandBuffers& buffers) const;
  absl::Status Dequantize(const Step& step, const Band& band, const files::File& shard,
                          BandBuffers& buffers) const;
  absl::StatusOr<float> SharedGlobalScale(const Step& step, BandBuffers& buffers);
  absl::Status Advance(int64_t bytes) const;

  const Source& source_;
  Converter convert_;
  std::function<bool(int64_t)> advance_;
  // By a step's input. Only their values change.
  std::map<const StoredTensor*, Shared> converting_;
  std::map<const StoredTensor*, Shared> measuring_;
};

}  // namespace narrowcast::checkpoint
