#include "narrowcast/wire/scale_store.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>

#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/resolve_scaled.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::wire {

using internal::Range;

int64_t ScaleStore::PeakBytes(const Conversion& conversion) {
  if (conversion.kind == Conversion::Kind::kCast) return 0;
  const ScaledCast& scaled = conversion.scaled;
  constexpr int64_t kZeroPointBytes = sizeof(int32_t) + sizeof(int16_t);  // Here and as sent.
  const int64_t per_block = ByteSize(scaled.scale_type, 1) +
                            (conversion.has_zero_points ? kZeroPointBytes : 0) +
                            (scaled.rule == ScaleRule::kGiven ? 0 : int64_t{sizeof(Range)});
  return scaled.grid.blocks * per_block;
}

absl::Status ScaleStore::Load(const Conversion& conversion, const v1::Scaling& given) {
  scaled_ = conversion.scaled;
  if (conversion.kind == Conversion::Kind::kCast) return absl::OkStatus();
  scale_ = Allocate(ByteSize(scaled_.scale_type, scaled_.grid.blocks));
  zero_points_.resize(conversion.has_zero_points ? scaled_.grid.blocks : 0);
  has_global_scale_ = conversion.has_global_scale;
  CopyFromCord(given.scale().data(), scale_.get());
  CopyFromCord(given.global_scale().data(), &global_scale_);

  absl::Status status;
  if (given.has_zero_point()) status = LoadZeroPoints(given.zero_point());
  if (status.ok()) status = internal::CheckGivenScales(scaled_, pointers());
  if (status.ok() && conversion.has_ranges) status = ComputeFromRanges(given.range());
  return Prefixed(status,
                  conversion.kind == Conversion::Kind::kQuantize ? "quantize." : "dequantize.");
}

Scales ScaleStore::pointers() {
  return {.scale = scale_.get(),
          .zero_point = zero_points_.empty() ? nullptr : zero_points_.data(),
          .global_scale = has_global_scale_ ? &global_scale_ : nullptr};
}

absl::Status ScaleStore::LoadZeroPoints(const v1::Tensor& given) {
  absl::Cord data = given.data();
  // Away from zero, so that no fraction passes for the 0 that a float target needs.
  const Cast widen{static_cast<DataType>(given.dtype()), DataType::kInt32, Rounding::kAwayFromZero};
  const absl::StatusOr<Counts> counts =
      cpu::Convert(widen, data.Flatten().data(), zero_points_.data(), std::ssize(zero_points_));
  if (counts.ok() && *counts != Counts{}) {
    return Invalid("zero_point has a value that is not finite, or far out of range");
  }
  return counts.status();
}

absl::Status ScaleStore::ComputeFromRanges(const v1::Tensor& given) {
  std::vector<Range> ranges(scaled_.grid.blocks);
  CopyFromCord(given.data(), ranges.data());
  Range whole;
  for (Range& range : ranges) {
    const auto [lowest, highest] = std::bit_cast<std::array<float, 2>>(range);
    const bool finite = std::isfinite(lowest) && std::isfinite(highest);
    if (lowest > highest || (!finite && !IsMx(scaled_.rule))) {
      return Invalid("range ", &range - ranges.data(), " is from ", lowest, " to ", highest,
                     ", but must be finite and have its lowest value first");
    }
    range = internal::RangeOf(lowest, scaled_.rule);
    range.Merge(internal::RangeOf(highest, scaled_.rule));
    whole.Merge(range);
  }
  if (internal::ComputesGlobalScale(scaled_)) global_scale_ = internal::GlobalScaleOf(whole);
  cpu::internal::ComputeScales(scaled_, ranges.data(), pointers());
  scaled_.rule = ScaleRule::kGiven;
  return absl::OkStatus();
}

v1::Scaling ScaleStore::TakeScaling(const Conversion& conversion, const v1::Scaling& given) {
  const int64_t blocks = scaled_.grid.blocks;
  v1::Scaling scaling;
  *scaling.mutable_block_shape() = given.block_shape();
  scaling.set_rule(given.rule());
  scaling.set_scale_dtype(narrowcast::ToProto(scaled_.scale_type));
  *scaling.mutable_scale() =
      MakeTensor(scaled_.scale_type, conversion.scale_shape,
                 ToCord(std::move(scale_), ByteSize(scaled_.scale_type, blocks)));
  if (conversion.has_zero_points) {
    const DataType type = scaled_.cast.to;
    Buffer packed = Allocate(ByteSize(type, blocks));
    // They were checked or computed to fit.
    cpu::Convert({DataType::kInt32, type}, zero_points_.data(), packed.get(), blocks).IgnoreError();
    *scaling.mutable_zero_point() =
        MakeTensor(type, conversion.scale_shape, ToCord(std::move(packed), ByteSize(type, blocks)));
    zero_points_ = std::vector<int32_t>();
  }
  if (has_global_scale_) {
    const auto bytes = std::bit_cast<std::array<char, sizeof(float)>>(global_scale_);
    *scaling.mutable_global_scale() = MakeTensor(
        DataType::kFloat32, {1}, absl::Cord(std::string_view(bytes.data(), bytes.size())));
  }
  return scaling;
}

}  // namespace narrowcast::wire
