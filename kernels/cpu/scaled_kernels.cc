#include "narrowcast/kernels/cpu/scaled_kernels.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/cpu/float_ops.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/cpu/search.h"
#include "narrowcast/kernels/cpu/segment_readers.h"
#include "narrowcast/kernels/rules/scaled_rule.h"

namespace narrowcast::cpu::internal {
namespace {

using namespace narrowcast::internal;

// A piece of this size is measured and then converted while it is still in the second-level cache.
constexpr int64_t kCachedElements = 16384;

// Whether scaling in float32 lanes, then casting, gives the bits and counts that ScaledRule does.
bool SuitsLanes(const Cast& cast, bool has_zero_points) {
  if (FlushesInputs(cast.modes.subnormals)) return false;
  if (!IsWideFloat(cast.from)) return true;
  const Format& to = FormatOf(cast.to);
  if (to.has_infinity)
    return WrittenAs(to, cast.modes.overflow) == Overflow::kSaturate && !has_zero_points;
  return !has_zero_points || (to.is_integer() && cast.modes.rounding == Rounding::kHalfEven &&
                              cast.modes.overflow != Overflow::kWrap);
}

Counts ApplyScales(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                   const Scales& scales) {
  const Cast& cast = scaled.cast;
  const Format& to = FormatOf(cast.to);
  const Cast narrow = RoundingStep(cast);
  const CastKernel narrow_kernel = KernelFor(narrow);
  const ScaledRule rule(FormatOf(cast.from), FormatOf(DataType::kFloat32), to, cast);
  RandomWords random(cast);
  const auto scale_lanes = Quantizes(scaled) ? BestFloatOps().divide : BestFloatOps().multiply;
  const bool suits_lanes = SuitsLanes(cast, scales.zero_point != nullptr);
  ValueReader reader(cast.from, input);
  ScaleReader block_scales(scaled, scales);
  Segment& values = reader.values();

  Counts counts;
  ForEachSegment(scaled.grid.elements, [&](int64_t first, int64_t count) {
    uint8_t* const target = output + ByteSize(cast.to, first);
    reader.Read(first, count);
    block_scales.Read(first, count);
    if (suits_lanes && block_scales.moderate()) {
      scale_lanes(values.data(), block_scales.scales(), block_scales.zero_points(), count);
      const Counts part = narrow_kernel(narrow.Skipping(first), values.bytes(), target, count);
      // A cast writes 0 for NaN, where the zero point belongs.
      if (part.nan == 0 || scales.zero_point == nullptr) {
        counts += part;
        return;
      }
      reader.Read(first, count);
    }
    Tally tally;
    for (int64_t quad = 0; quad < count; quad += kQuad) {
      StoreQuad(target, to.bits, quad, static_cast<int>(std::min<int64_t>(kQuad, count - quad)),
                [&](int64_t i) {
                  return rule.Apply(values[i], block_scales[i], tally, random[first + i]);
                });
    }
    counts += tally.ToCounts();
  });
  return counts;
}

// All blocks with no elements have the same scale, so it is computed once and copied.
void FillEmptyBlocks(const ScaledCast& scaled, const Scales& scales) {
  const int64_t blocks = scaled.grid.blocks;
  if (blocks == 0) return;
  const ScaleRecipe recipe(scaled);
  recipe.Store(scales, 0, recipe.Compute(Range{}, GlobalScaleOrOne(scales)));
  auto* const bytes = static_cast<uint8_t*>(scales.scale);
  const int64_t size = ByteSize(scaled.scale_type, blocks);
  for (int64_t filled = ByteSize(scaled.scale_type, 1); filled < size; filled *= 2) {
    std::memcpy(bytes + filled, bytes, std::min(filled, size - filled));
  }
  if (scaled.rule == ScaleRule::kMinmax)
    std::fill_n(scales.zero_point, blocks, +*scales.zero_point);
}

}  // namespace

void MeasureRanges(const ScaledCast& scaled, const uint8_t* input, Range* ranges) {
  const FloatOps& ops = BestFloatOps();
  ValueReader reader(scaled.cast.from, input);
  ForEachSegment(scaled.grid.elements, [&](int64_t first, int64_t count) {
    reader.Read(first, count);
    ForEachRowRun(scaled.grid, first, count, [&](int64_t offset, const RowRun& run) {
      ops.measure(&reader.values()[offset], run, scaled.rule, ranges);
    });
  });
}

Range MeasureTensor(const ScaledCast& scaled, const uint8_t* input) {
  ScaledCast whole = scaled;
  const int64_t elements = scaled.grid.elements;
  whole.grid = {.extent = {elements}, .block = {elements}, .elements = elements, .blocks = 1};
  Range range;
  MeasureRanges(whole, input, &range);
  return range;
}

void ComputeScales(const ScaledCast& scaled, const Range* ranges, const Scales& scales) {
  const ScaleRecipe recipe(scaled);
  const Scales target = scales;  // Copies, which no store of a scale can alias.
  const int64_t blocks = scaled.grid.blocks;
  const float global = GlobalScaleOrOne(scales);
  for (int64_t block = 0; block < blocks; ++block) {
    recipe.Store(target, block, recipe.Compute(ranges[block], global));
  }
}

Scales ScalesFrom(const ScaledCast& scaled, const Scales& scales, int64_t block) {
  return {.scale = static_cast<uint8_t*>(scales.scale) + ByteSize(scaled.scale_type, block),
          .zero_point = scales.zero_point == nullptr ? nullptr : scales.zero_point + block,
          .global_scale = scales.global_scale,
          .importance = scales.importance};
}

Counts ConvertScaled(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                     const Scales& scales, ErrorSums* sums, const Factor* whole_row) {
  const DefaultFloatEnvironment environment;
  const auto apply = [sums](const ScaledCast& part, const uint8_t* from, uint8_t* to,
                            const Scales& own) {
    const Counts counts = ApplyScales(part, from, to, own);
    if (sums != nullptr) AddErrors(part, from, to, own, {}, *sums);
    return counts;
  };
  if (scaled.rule == ScaleRule::kGiven) return apply(scaled, input, output, scales);
  if (ComputesGlobalScale(scaled))
    *scales.global_scale = GlobalScaleOf(MeasureTensor(scaled, input));

  const BlockGrid& grid = scaled.grid;
  if (grid.elements == 0) {
    FillEmptyBlocks(scaled, scales);
    return {};
  }
  if (scaled.search.enabled()) {
    return SearchAndQuantize(scaled, input, output, scales, sums, whole_row);
  }
  const int64_t block_row = BlockRows(grid, 0, 1).grid.elements;
  int64_t rows_per_piece = DivideUp(kCachedElements, block_row);
  if (block_row % kQuad != 0) rows_per_piece = DivideUp(rows_per_piece, kQuad) * kQuad;
  Counts counts;
  std::vector<Range> ranges;
  ScaledCast of_piece = scaled;
  for (int64_t first = 0; first * grid.block[0] < grid.extent[0]; first += rows_per_piece) {
    const Piece piece = BlockRows(grid, first, rows_per_piece);
    const uint8_t* const from = input + ByteSize(scaled.cast.from, piece.first_element);
    const Scales piece_scales = ScalesFrom(scaled, scales, piece.first_block);
    of_piece.cast = scaled.cast.Skipping(piece.first_element);
    of_piece.grid = piece.grid;
    ranges.assign(piece.grid.blocks, {});
    MeasureRanges(of_piece, from, ranges.data());
    ComputeScales(of_piece, ranges.data(), piece_scales);
    counts +=
        apply(of_piece, from, output + ByteSize(scaled.cast.to, piece.first_element), piece_scales);
  }
  return counts;
}

absl::Status FindScaledRangeError(const ScaledCast& scaled, const uint8_t* input,
                                  const Scales& scales) {
  const DefaultFloatEnvironment environment;
  const ScaledRule rule(FormatOf(scaled.cast.from), FormatOf(DataType::kFloat32),
                        FormatOf(scaled.cast.to), scaled.cast);
  RandomWords random(scaled.cast);
  ValueReader reader(scaled.cast.from, input);
  ScaleReader block_scales(scaled, scales);
  absl::Status status;
  ForEachSegment(scaled.grid.elements, [&](int64_t first, int64_t count) {
    if (!status.ok()) return;
    reader.Read(first, count);
    block_scales.Read(first, count);
    for (int64_t i = 0; i < count && status.ok(); ++i) {
      Tally tally;
      rule.Apply(reader.values()[i], block_scales[i], tally, random[first + i]);
      if (BreaksErrorRule(scaled.cast, tally.ToCounts())) {
        status = RangeError(scaled.cast, input, first + i, " under its scale");
      }
    }
  });
  return status;
}

}  // namespace narrowcast::cpu::internal
