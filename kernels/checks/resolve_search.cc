// Checks what a quantize asks of the search.
#include <bit>

#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::internal {
namespace {

absl::Status CheckSearchedBlocks(const ScaledCast& scaled) {
  const auto& [width, columns, window] = scaled.search;
  if (width < kSearchRun || width > kMaxWindow || !std::has_single_bit(uint64_t(width))) {
    return Invalid("search needs blocks of 16, 32, 64 or 128 elements along the last dimension");
  }
  if (columns % kQuad != 0) {
    return Invalid("search needs a last dimension that is a multiple of 4, not ", columns);
  }
  const bool fits_blocks = window <= kMaxWindow && window % width == 0;
  if (window < 0 || (window > 1 && window != columns && !fits_blocks)) {
    return Invalid("importance has windows of ", window,
                   " columns, but they must be the whole row, ", "or a multiple of the block's ",
                   width, " and at most ", kMaxWindow);
  }
  const BlockGrid& grid = scaled.grid;
  if (grid.elements == 0) return absl::OkStatus();
  const absl::StatusOr<BlockGrid> wanted =
      MakeBlockGrid({columns > 0 ? grid.elements / columns : 0, columns}, {1, width});
  if (wanted.ok() && wanted->elements == grid.elements && wanted->blocks == grid.blocks &&
      wanted->block == grid.block) {
    return absl::OkStatus();
  }
  return Invalid("search needs blocks that are one row high");
}

// A quick look, which nearly all windows pass.
bool IsExactlySound(const Importance& importance, int64_t index) {
  const int width = importance.WidthOf(index);
  for (int row = 0; row < width; ++row) {
    // A NaN is not equal to its mirror image, and an infinity less itself is NaN.
    bool sound = importance.Entry(index, row, row) >= 0;
    for (int column = row; column < width; ++column) {
      sound &= importance.Entry(index, row, column) - importance.Entry(index, column, row) == 0;
    }
    if (!sound) return false;
  }
  return true;
}

}  // namespace

absl::Status CheckSearch(const ScaledCast& scaled) {
  const Format& to = FormatOf(scaled.cast.to);
  if (scaled.rule == ScaleRule::kGiven) return Invalid("search is for a quantize with a rule");
  const bool floats = to.type == DataType::kFloat4E2m1fn && scaled.rule != ScaleRule::kAbsmax;
  if (!floats && !(to.is_integer() && to.bits <= 8)) {
    return Invalid(
        "search is for nvfp4, mxfp4 and groups of integers of up to 8 bits; it would "
        "gain little for ",
        to.name, " under rule ", Name(scaled.rule));
  }
  if (scaled.cast.modes.rounding != Rounding::kHalfEven ||
      scaled.cast.modes.overflow != Overflow::kSaturate || !scaled.cast.modes.plain()) {
    return Invalid("search needs rounding half-even and overflow saturate, and keeps subnormals");
  }
  return CheckSearchedBlocks(scaled);
}

absl::Status CheckImportance(const Search& search, const float* values_on_host) {
  using enum Importance::Fault;
  const Importance importance(search, values_on_host);
  for (int64_t index = 0; index < WindowCount(search); ++index) {
    if (IsExactlySound(importance, index)) continue;
    const int width = importance.WidthOf(index);
    for (int64_t entry = 0; entry < int64_t{width} * width; ++entry) {
      const auto row = static_cast<int>(entry / width);
      const auto column = static_cast<int>(entry % width);
      const Importance::Fault fault = importance.FaultAt(index, row, column);
      if (fault == kNone) continue;
      const Shape place = HasWideWindow(search) ? Shape{row, column}
                          : HasFeedback(search) ? Shape{index, row, column}
                                                : Shape{index};
      return Invalid(
          "importance", ShapeToString(place), " is ", importance.Entry(index, row, column),
          fault == kNotFinite ? ", but must be finite"
          : fault == kNegative
              ? ", but a mean square cannot be negative"
              : absl::StrCat(", and its mirror image is ", importance.Entry(index, column, row),
                             ", but moments must be symmetric"));
    }
  }
  return absl::OkStatus();
}

}  // namespace narrowcast::internal
