// Finds the ranges of values that span several pieces: the tensor's, and if need be each block's.
// It runs on the CPU, which measures bytes as fast as it could send them anywhere else.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "narrowcast/engine/cutting/pieces.h"
#include "narrowcast/kernels/rules/scale_rule.h"

namespace narrowcast::engine {

// Thread-safe. Pieces may be added in any order.
class Measurement {
 public:
  // `blocks` is the tensor's number of blocks, or 0 if only its range as a whole is wanted.
  Measurement(DataType type, ScaleRule rule, int64_t blocks)
      : type_(type), rule_(rule), measures_blocks_(blocks > 0), block_ranges_(blocks) {}

  void Add(const Piece& piece, const uint8_t* bytes);

  bool measures_blocks() const { return measures_blocks_; }
  // These two are for after the last Add.
  internal::Range tensor_range() const;
  const internal::Range* block_ranges() const;

 private:
  const DataType type_;
  const ScaleRule rule_;
  const bool measures_blocks_;

  mutable absl::Mutex mutex_;
  internal::Range tensor_range_ ABSL_GUARDED_BY(mutex_);
  std::vector<internal::Range> block_ranges_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::engine
