#include "narrowcast/engine/scale_store.h"

#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"

namespace narrowcast::engine {

using internal::Range;

int64_t ScaleStore::PeakBytes(const Conversion& conversion) {
  if (conversion.operation == Operation::kCast) return 0;
  const ScaledCast& scaled = conversion.scaled;
  constexpr int64_t kZeroPointBytes = sizeof(int32_t) + sizeof(int16_t);  // Here and as sent.
  const int64_t per_block = ByteSize(scaled.scale_type, 1) +
                            (conversion.has_zero_points ? kZeroPointBytes : 0) +
                            (scaled.rule == ScaleRule::kGiven ? 0 : int64_t{sizeof(Range)});
  int64_t floats = internal::ImportanceElements(scaled.search);
  if (internal::HasWideWindow(scaled.search)) {
    constexpr int64_t kScratchPerColumn = 256;  // To factor, or for one thread to round.
    floats += kScratchPerColumn * scaled.search.window;
  }
  return scaled.grid.blocks * per_block + ByteSize(DataType::kFloat32, floats);
}

absl::Status ScaleStore::Load(const Conversion& conversion, const Scaling& given) {
  scaled_ = conversion.scaled;
  if (conversion.operation == Operation::kCast) return absl::OkStatus();
  // The input's size bounds the memory for the scales, unless it has no elements.
  constexpr int64_t kMostEmptyBlocks = int64_t{1} << 24;
  if (conversion.elements() == 0 && scaled_.grid.blocks > kMostEmptyBlocks && !given.scale) {
    return Invalid("input has no elements, but its blocks need ", scaled_.grid.blocks,
                   " scales; the most for an empty tensor is ", kMostEmptyBlocks);
  }
  scale_ = Allocate(ByteSize(scaled_.scale_type, scaled_.grid.blocks));
  zero_points_.resize(conversion.has_zero_points ? scaled_.grid.blocks : 0);
  has_global_scale_ = conversion.has_global_scale;
  if (given.scale) CopyFromCord(given.scale->data, scale_.get());
  if (given.global_scale) CopyFromCord(given.global_scale->data, &global_scale_);
  importance_.resize(internal::ImportanceElements(scaled_.search));
  if (!importance_.empty()) CopyFromCord(given.importance->data, importance_.data());

  absl::Status status;
  if (given.zero_point) status = LoadZeroPoints(*given.zero_point);
  if (status.ok()) status = internal::CheckGivenScales(scaled_, pointers());
  if (status.ok() && given.range) status = ComputeFromRanges(*given.range);
  return Prefixed(status, ScalingPrefix(conversion.operation));
}

void ScaleStore::FactorWideWindow(cpu::internal::ForEach for_each) {
  if (!internal::HasWideWindow(scaled_.search) || scaled_.grid.elements == 0) return;
  factor_ = std::make_unique<cpu::internal::Factor>(
      internal::Importance(scaled_.search, importance_.data()), 0, for_each);
}

Scales ScaleStore::pointers() {
  return {.scale = scale_.get(),
          .zero_point = zero_points_.empty() ? nullptr : zero_points_.data(),
          .global_scale = has_global_scale_ ? &global_scale_ : nullptr,
          .importance = importance_.data()};
}

absl::Status ScaleStore::LoadZeroPoints(const Tensor& given) {
  absl::Cord data = given.data;
  // Away from zero, so that no fraction passes for the 0 that a float target needs.
  const Cast widen{given.type, DataType::kInt32, {Rounding::kAwayFromZero}};
  const absl::StatusOr<Counts> counts =
      cpu::Convert(widen, data.Flatten().data(), zero_points_.data(), std::ssize(zero_points_));
  if (counts.ok() && *counts != Counts{}) {
    return Invalid("zero_point has a value that is not finite, or far out of range");
  }
  return counts.status();
}

absl::Status ScaleStore::ComputeFromRanges(const Tensor& given) {
  given_ranges_.resize(scaled_.grid.blocks);
  CopyFromCord(given.data, given_ranges_.data());
  Range whole;
  for (Range& range : given_ranges_) {
    const auto [lowest, highest] = std::bit_cast<std::array<float, 2>>(range);
    const bool finite = std::isfinite(lowest) && std::isfinite(highest);
    if (lowest > highest || (!finite && !IsMx(scaled_.rule))) {
      return Invalid("range ", &range - given_ranges_.data(), " is from ", lowest, " to ", highest,
                     ", but must be finite and have its lowest value first");
    }
    range = internal::RangeOf(lowest, scaled_.rule);
    range.Merge(internal::RangeOf(highest, scaled_.rule));
    whole.Merge(range);
  }
  if (internal::ComputesGlobalScale(scaled_)) global_scale_ = internal::GlobalScaleOf(whole);
  cpu::internal::ComputeScales(scaled_, given_ranges_.data(), pointers());
  scaled_.rule = ScaleRule::kGiven;
  return absl::OkStatus();
}

Task ScaleStore::MakeTask(const Request& request, TensorBytes input, TensorBytes output) {
  return {.scaled = scaled_,
          .input = std::move(input),
          .output = std::move(output),
          .scales = pointers(),
          .origin = {request.scaling.rule, given_ranges_.empty() ? nullptr : given_ranges_.data()},
          .factor = factor_.get(),
          .report_error = request.report_error};
}

Result ScaleStore::TakeResult(const Request& request, const Conversion& conversion,
                              const Totals& totals, std::string device) {
  Result result{.counts = totals.counts,
                .device = std::move(device),
                .modes = request.modes,
                .seed = request.seed};
  if (request.report_error) result.error = totals.error;
  if (conversion.quantizes()) result.scaling = TakeScaling(conversion, request.scaling);
  *this = {};
  return result;
}

Scaling ScaleStore::TakeScaling(const Conversion& conversion, const Scaling& given) {
  const int64_t blocks = scaled_.grid.blocks;
  Scaling scaling{.block_shape = given.block_shape,
                  .rule = given.rule,
                  .scale_type = scaled_.scale_type,
                  .scale = Tensor{scaled_.scale_type, conversion.scale_shape,
                                  ToCord(std::move(scale_), ByteSize(scaled_.scale_type, blocks))},
                  .search = scaled_.search.enabled()};
  if (conversion.has_zero_points) {
    const DataType type = scaled_.cast.to;
    Buffer packed = Allocate(ByteSize(type, blocks));
    // They were checked or computed to fit.
    cpu::Convert({DataType::kInt32, type}, zero_points_.data(), packed.get(), blocks).IgnoreError();
    scaling.zero_point =
        Tensor{type, conversion.scale_shape, ToCord(std::move(packed), ByteSize(type, blocks))};
  }
  if (has_global_scale_) scaling.global_scale = FlatTensor(DataType::kFloat32, &global_scale_, 1);
  return scaling;
}

}  // namespace narrowcast::engine
