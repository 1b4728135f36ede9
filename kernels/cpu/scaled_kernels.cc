#include "narrowcast/kernels/cpu/scaled_kernels.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/cpu/float_ops.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/resolve_scaled.h"
#include "narrowcast/kernels/scaled_rule.h"

namespace narrowcast::cpu::internal {
namespace {

using namespace narrowcast::internal;

// A piece of this size is measured and then converted while it is still in the second-level cache.
constexpr int64_t kCachedElements = 16384;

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
      : cast_{type, DataType::kFloat32, Rounding::kHalfEven, Overflow::kNonfinite},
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
        largest = std::max(largest, BitCast<uint32_t>(per_block_[i]));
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

// Whether scaling in float32 lanes, then casting, gives the bits and counts that ScaledRule does.
bool SuitsLanes(const Cast& cast, bool has_zero_points) {
  if (!IsWideFloat(cast.from)) return true;
  const Format& to = FormatOf(cast.to);
  if (to.has_infinity)
    return WrittenAs(to, cast.overflow) == Overflow::kSaturate && !has_zero_points;
  return !has_zero_points || (to.is_integer() && cast.rounding == Rounding::kHalfEven &&
                              cast.overflow != Overflow::kWrap);
}

Counts ApplyScales(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                   const Scales& scales) {
  const Cast& cast = scaled.cast;
  const Format& to = FormatOf(cast.to);
  const Cast narrow{DataType::kFloat32, cast.to, cast.rounding, cast.overflow};
  const CastKernel narrow_kernel = KernelFor(narrow);
  const ScaledRule rule(FormatOf(DataType::kFloat32), to, cast);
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
      const Counts part = narrow_kernel(narrow, values.bytes(), target, count);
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
                [&](int64_t i) { return rule.Apply(values[i], block_scales[i], tally); });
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
          .global_scale = scales.global_scale};
}

Counts ConvertScaled(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                     const Scales& scales) {
  const DefaultFloatEnvironment environment;
  if (scaled.rule == ScaleRule::kGiven) return ApplyScales(scaled, input, output, scales);
  if (ComputesGlobalScale(scaled))
    *scales.global_scale = GlobalScaleOf(MeasureTensor(scaled, input));

  const BlockGrid& grid = scaled.grid;
  if (grid.elements == 0) {
    FillEmptyBlocks(scaled, scales);
    return {};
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
    of_piece.grid = piece.grid;
    ranges.assign(piece.grid.blocks, {});
    MeasureRanges(of_piece, from, ranges.data());
    ComputeScales(of_piece, ranges.data(), piece_scales);
    counts += ApplyScales(of_piece, from, output + ByteSize(scaled.cast.to, piece.first_element),
                          piece_scales);
  }
  return counts;
}

absl::Status FindScaledRangeError(const ScaledCast& scaled, const uint8_t* input,
                                  const Scales& scales, int64_t first_index) {
  const DefaultFloatEnvironment environment;
  const ScaledRule rule(FormatOf(DataType::kFloat32), FormatOf(scaled.cast.to), scaled.cast);
  ValueReader reader(scaled.cast.from, input);
  ScaleReader block_scales(scaled, scales);
  absl::Status status;
  ForEachSegment(scaled.grid.elements, [&](int64_t first, int64_t count) {
    if (!status.ok()) return;
    reader.Read(first, count);
    block_scales.Read(first, count);
    for (int64_t i = 0; i < count && status.ok(); ++i) {
      Tally tally;
      rule.Apply(reader.values()[i], block_scales[i], tally);
      if (BreaksErrorRule(scaled.cast, tally.ToCounts())) {
        status = RangeError(scaled.cast, input, first + i, first_index, " under its scale");
      }
    }
  });
  return status;
}

void ErrorSums::Add(const ScaledCast& scaled, const uint8_t* input, const uint8_t* output,
                    const Scales& scales) {
  const DefaultFloatEnvironment environment;
  const FloatOps& ops = BestFloatOps();
  ValueReader original(scaled.cast.from, input);
  ValueReader quantized(scaled.cast.to, output);
  ScaleReader block_scales(scaled, scales);
  float* const values = original.values().data();
  float* const errors = quantized.values().data();
  ForEachSegment(scaled.grid.elements, [&](int64_t first, int64_t count) {
    original.Read(first, count);
    quantized.Read(first, count);
    block_scales.Read(first, count);
    ops.multiply(errors, block_scales.scales(), block_scales.zero_points(), count);
    ops.subtract_finite(values, errors, count);
    signal_.Add(values, count);
    noise_.Add(errors, count);
  });
}

void ErrorSums::Merge(const ErrorSums& other) {
  signal_.Merge(other.signal_);
  noise_.Merge(other.noise_);
}

QuantizationError ErrorSums::Result() const {
  const DefaultFloatEnvironment environment;
  return {.max_abs_error = noise_.largest_magnitude(),
          .signal_energy = signal_.total(),
          .noise_energy = noise_.total()};
}

}  // namespace narrowcast::cpu::internal
