// Internal: cuts a request into pieces, and joins their responses into the one that the whole
// request would have had. Where a scale depends on more than one piece, it measures the ranges
// here, which is far quicker than sending the tensor twice.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "narrowcast/wire/scale_store.h"

namespace narrowcast::internal {

// A server that sends the wrong amount must not make the client write out of bounds.
absl::Status CheckReplySize(const v1::Tensor& tensor, int64_t bytes);

class Cutter {
 public:
  // The tensor has elements. `output` has room for all of them.
  Cutter(v1::ConvertRequest request, wire::Conversion conversion, int64_t piece_bytes,
         uint8_t* output);

  // Comes first.
  absl::Status Prepare();

  // These three are thread-safe.
  int64_t pieces() const { return std::ssize(starts_); }
  v1::ConvertRequest Request(int64_t piece);
  absl::Status Absorb(int64_t piece, const v1::ConvertResponse& response);

  // Has no data in its output.
  v1::ConvertResponse TakeResponse();

 private:
  Slice SliceOf(int64_t piece) const;
  absl::Cord InputOf(const Slice& slice) const;
  std::vector<Range> Measure(bool blocks) const;
  void CutScaling(const Slice& slice, v1::Scaling& scaling);
  absl::Status AbsorbScales(const Slice& slice, const v1::Scaling& scaling);

  v1::ConvertRequest request_;
  wire::Conversion conversion_;
  int64_t limit_;
  uint8_t* output_;
  std::vector<int64_t> starts_;
  wire::ScaleStore scales_;

  absl::Mutex mutex_;
  Counts counts_ ABSL_GUARDED_BY(mutex_);
  std::vector<QuantizationError> errors_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> devices_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::internal
