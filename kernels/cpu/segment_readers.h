// Read a tensor, and its scales, a segment at a time as float32.
#pragma once

#include <algorithm>
#include <cstring>

#include "narrowcast/kernels/cpu/float_ops.h"
#include "narrowcast/kernels/cpu/kernels.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::BitCast;
using narrowcast::internal::BlockScale;
using narrowcast::internal::DivideUp;
using narrowcast::internal::ForEachRowRun;
using narrowcast::internal::GlobalScaleOrOne;
using narrowcast::internal::kMagnitudeBits;
using narrowcast::internal::ScaleRecipe;

template <typename Visit>
void ForEachSegment(int64_t elements, Visit visit) {
  for (int64_t first = 0; first < elements; first += kSegmentElements) {
    visit(first, std::min(kSegmentElements, elements - first));
  }
}

// A segment of a tensor as float32.
class ValueReader {
 public:
  ValueReader(DataType type, const uint8_t* data)
      : cast_{type, DataType::kFloat32, {Rounding::kHalfEven, Overflow::kNonfinite}},
        widen_(KernelFor(cast_)),
        data_(data) {}

  void Read(int64_t first, int64_t count) {
    const uint8_t* from = data_ + ByteSize(cast_.from, first);
    if (cast_.from == DataType::kFloat32) {
      std::memcpy(values_.data(), from, count * sizeof(float));
    } else {
      widen_(cast_, from, values_.bytes(), count);
    }
    std::fill_n(&values_[count], kSegmentSlack, 0.0F);
  }

  Segment& values() { return values_; }

 private:
  Segment values_;
  Cast cast_;
  CastKernel widen_;
  const uint8_t* data_;
};

// The scale and zero point of each element in a segment.
class ScaleReader {
 public:
  ScaleReader(const ScaledCast& scaled, const Scales& scales)
      : grid_(scaled.grid), recipe_(scaled), given_(scales), global_(GlobalScaleOrOne(scales)) {}

  void Read(int64_t first, int64_t count) {
    uint32_t largest = 0;
    ForEachRowRun(grid_, first, count, [&](int64_t offset, const RowRun& run) {
      const int64_t blocks = DivideUp(run.phase + run.length, run.width);
      for (int64_t i = 0; i < blocks; ++i) {
        per_block_[i] = recipe_.LoadScale(given_, run.block + i, global_);
        largest = std::max(largest, BitCast<uint32_t>(per_block_[i]) & kMagnitudeBits);
      }
      ops_.spread(per_block_.data(), run, &scales_[offset]);
      if (given_.zero_point == nullptr) return;
      std::copy_n(given_.zero_point + run.block, blocks, per_block_.begin());
      ops_.spread(per_block_.data(), run, &zero_points_[offset]);
    });
    std::fill_n(&scales_[count], kSegmentSlack, 1.0F);
    std::fill_n(&zero_points_[count], kSegmentSlack, 0.0F);
    moderate_ = largest < BitCast<uint32_t>(0x1p100F);
  }

  const float* scales() const { return scales_.data(); }
  const float* zero_points() const {
    return given_.zero_point == nullptr ? nullptr : zero_points_.data();
  }
  BlockScale operator[](int64_t i) const {
    return {scales_[i], given_.zero_point == nullptr ? 0 : static_cast<int32_t>(zero_points_[i])};
  }
  // No scale is NaN, or large enough to take a product past float32.
  bool moderate() const { return moderate_; }

 private:
  Segment per_block_;
  Segment scales_;
  Segment zero_points_;
  const FloatOps& ops_ = BestFloatOps();
  const BlockGrid& grid_;
  ScaleRecipe recipe_;
  Scales given_;
  float global_;
  bool moderate_ = true;
};

}  // namespace narrowcast::cpu::internal
