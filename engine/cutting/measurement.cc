#include "narrowcast/engine/cutting/measurement.h"

#include "narrowcast/kernels/cpu/scaled_kernels.h"

namespace narrowcast::engine {

void Measurement::Add(const Piece& piece, const uint8_t* bytes) {
  const ScaledCast scaled{.cast = {.from = type_}, .grid = piece.grid, .rule = rule_};
  std::vector<internal::Range> ranges(measures_blocks_ ? piece.grid.blocks : 1);
  if (measures_blocks_) {
    cpu::internal::MeasureRanges(scaled, bytes, ranges.data());
  } else {
    ranges[0] = cpu::internal::MeasureTensor(scaled, bytes);
  }
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < ranges.size(); ++i) {
    tensor_range_.Merge(ranges[i]);
    if (measures_blocks_) block_ranges_[piece.first_block + i].Merge(ranges[i]);
  }
}

internal::Range Measurement::tensor_range() const {
  const absl::MutexLock lock(mutex_);
  return tensor_range_;
}

const internal::Range* Measurement::block_ranges() const {
  const absl::MutexLock lock(mutex_);
  return block_ranges_.data();
}

}  // namespace narrowcast::engine
