#include "narrowcast/kernels/cpu/search.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/cpu/search_ops.h"

namespace narrowcast::cpu::internal {
namespace {

using namespace narrowcast::internal;

// Takes a tensor through the search a few rows at a time.
class Searcher {
 public:
  Searcher(const ScaledCast& scaled, const Scales& scales, const Factor* whole_row)
      : search_(scaled.search),
        recipe_(scaled),
        candidates_(scaled),
        global_(GlobalScaleOrOne(scales)),
        columns_(search_.columns),
        step_(HasFeedback(search_) ? search_.window : search_.width),
        trials_(candidates_.scales() + 1),
        chosen_(DivideUp(step_, search_.width)),
        panel_(chosen_.size() * search_.width),
        errors_(HasFeedback(search_) ? step_ : 0) {
    const Importance importance(search_, scales.importance);
    float largest = 0;
    for (int64_t column = 0; column < search_.columns; ++column) {
      if (column % search_.width == 0) largest = importance.LargestInBlock(column);
      columns_[column] = {importance.WeightOf(column, largest), sqrtf(importance.OfColumn(column))};
    }
    if (whole_row == nullptr && HasFeedback(search_)) {
      for (int64_t index = 0; index < WindowCount(search_); ++index) {
        own_factors_.emplace_back(importance, index, InTurn);
      }
    }
    factors_ = whole_row != nullptr ? whole_row : own_factors_.data();
  }

  const ColumnWeights* columns() const { return columns_.data(); }

  // Stores the scales of up to kPanelRows rows, whose blocks have `ranges`, and leaves in `values`
  // what is to be rounded. With feedback, it adds to `noise` the root of each row's in each window.
  void Run(float* values, int rows, const Range* ranges, const Scales& scales,
           std::vector<float>& noise) {
    const int64_t stride = search_.columns;
    const int64_t row_blocks = DivideUp(stride, search_.width);
    for (int64_t start = 0; start < stride; start += step_) {
      const auto width = static_cast<int>(std::min(step_, stride - start));
      if (width < step_ || rows < kPanelRows) std::ranges::fill(panel_, PerRow{});
      for (int row = 0; row < rows; ++row) {
        for (int i = 0; i < width; ++i) panel_[i][row] = values[row * stride + start + i];
      }
      for (int offset = 0; offset < width; offset += search_.width) {
        SearchBlock(start, offset, rows, (start + offset) / search_.width, row_blocks, ranges,
                    scales);
      }
      if (HasFeedback(search_)) FeedBack(factors_[start / step_], rows, values + start, noise);
    }
  }

 private:
  // `corner` is where the panel's values came from.
  void FeedBack(const Factor& factor, int rows, float* corner, std::vector<float>& noise) {
    const int width = factor.width;
    const auto [alone, fed] = ops_.round_window({.factor = &factor,
                                                 .chosen = chosen_.data(),
                                                 .block_width = static_cast<int>(search_.width),
                                                 .integers = candidates_.integers(),
                                                 .largest_finite = recipe_.largest_finite(),
                                                 .errors = errors_.data()},
                                                panel_.data());
    for (int row = 0; row < rows; ++row) {
      const bool gains = fed[row] < alone[row];
      noise.push_back(static_cast<float>(std::sqrt(gains ? fed[row] : alone[row])));
      for (int i = 0; gains && i < width; ++i) corner[row * search_.columns + i] = panel_[i][row];
    }
  }

  void SetBounds(const BlockScale& block, int variant, int row, Trial& trial) const {
    const Candidates::Bounds bounds = candidates_.BoundsOf(block);
    trial.lowest[variant][row] = bounds.lowest;
    trial.highest[variant][row] = bounds.highest;
  }

  void ListTrials(int row, const ComputedScale& plain, const Range& range) {
    trials_[0].scale[row] = plain.block.scale;
    SetBounds(plain.block, 0, row, trials_[0]);
    const Candidates candidates = candidates_;  // A copy, which no store can alias.
    for (int index = 0; index < candidates.scales(); ++index) {
      const ComputedScale first = candidates.At(index, plain, range, global_);
      Trial& trial = trials_[index + 1];
      trial.scale[row] = first.block.scale;
      for (int variant = 0; candidates.integers() && variant < candidates.variants(); ++variant) {
        SetBounds(candidates.Variant(first, variant).block, variant, row, trial);
      }
    }
  }

  // The block lies `offset` columns into the panel, which starts at column `start`.
  void SearchBlock(int64_t start, int offset, int rows, int64_t first_block, int64_t row_blocks,
                   const Range* ranges, const Scales& scales) {
    std::array<ComputedScale, kPanelRows> plain;
    for (int row = 0; row < rows; ++row) {
      const Range& range = ranges[first_block + row * row_blocks];
      plain[row] = recipe_.Compute(range, global_);
      ListTrials(row, plain[row], range);
    }
    std::array<float, kMaxWindow> weights;
    for (int i = 0; i < search_.width; ++i) {
      const int64_t column = start + offset + i;
      weights[i] = column < search_.columns ? columns_[column].search : 0;
    }
    const int variants = candidates_.variants();
    const PerRow best = ops_.search_block(
        {&panel_[offset], weights.data(), static_cast<int>(search_.width), candidates_.integers(),
         variants, trials_.data(), static_cast<int>(trials_.size())});
    Trial& chosen = chosen_[offset / search_.width];
    for (int row = 0; row < rows; ++row) {
      const int64_t block = first_block + row * row_blocks;
      const auto number = static_cast<int>(best[row]);
      ComputedScale scale = plain[row];
      if (number > 0) {
        scale = candidates_.Variant(
            candidates_.At(number / variants - 1, scale, ranges[block], global_),
            number % variants);
      }
      recipe_.Store(scales, block, scale);
      chosen.scale[row] = fabsf(scale.block.scale);
      SetBounds(scale.block, 0, row, chosen);
    }
  }

  const Search search_;
  const SearchOps& ops_ = BestSearchOps(search_.window);
  const ScaleRecipe recipe_;
  const Candidates candidates_;
  const float global_;
  std::vector<ColumnWeights> columns_;
  const int64_t step_;  // The columns that are taken at once: a window, or else a block.
  std::vector<Trial> trials_;
  std::vector<Trial> chosen_;
  std::vector<PerRow> panel_;  // Those columns of some rows. Zeros fill a partial block.
  std::vector<BothWays<PerRow>> errors_;
  std::vector<Factor> own_factors_;
  const Factor* factors_ = nullptr;  // One for each window.
};

}  // namespace

Counts SearchAndQuantize(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                         const Scales& scales, ErrorSums* sums, const Factor* whole_row) {
  // A band is widened, measured, searched and rounded while it is in the second-level cache.
  constexpr int64_t kBandElements = 16384;
  const auto& [width, columns, window] = scaled.search;
  const int64_t all_rows = scaled.grid.elements / columns;
  const int64_t band_rows = DivideUp(kBandElements, kPanelRows * columns) * kPanelRows;
  const int64_t row_blocks = DivideUp(columns, width);
  const Cast widen{
      scaled.cast.from, DataType::kFloat32, {Rounding::kHalfEven, Overflow::kNonfinite}};
  Searcher searcher(scaled, scales, whole_row);
  std::vector<float> values(std::min(band_rows, all_rows) * columns);
  const auto* const value_bytes = reinterpret_cast<const uint8_t*>(values.data());
  std::vector<Range> ranges;
  std::vector<float> noise;
  Counts counts;
  for (int64_t top = 0; top < all_rows; top += band_rows) {
    const int64_t rows = std::min(band_rows, all_rows - top);
    const uint8_t* const from = input + ByteSize(scaled.cast.from, top * columns);
    uint8_t* const to = output + ByteSize(scaled.cast.to, top * columns);
    const Scales band_scales = ScalesFrom(scaled, scales, top * row_blocks);
    ScaledCast band = scaled;
    band.grid = *MakeBlockGrid({rows, columns}, {1, width});
    ranges.assign(band.grid.blocks, {});
    noise.clear();
    MeasureRanges(band, from, ranges.data());
    if (widen.from == widen.to) {
      std::memcpy(values.data(), from, rows * columns * sizeof(float));
    } else {
      KernelFor(widen)(widen, from, reinterpret_cast<uint8_t*>(values.data()), rows * columns);
    }
    for (int64_t row = 0; row < rows; row += kPanelRows) {
      searcher.Run(
          &values[row * columns], static_cast<int>(std::min<int64_t>(kPanelRows, rows - row)),
          &ranges[row * row_blocks], ScalesFrom(scaled, band_scales, row * row_blocks), noise);
    }
    const ScaledCast rounding{.cast = {DataType::kFloat32, scaled.cast.to, scaled.cast.modes},
                              .grid = band.grid,
                              .scale_type = scaled.scale_type};
    counts += ConvertScaled(rounding, value_bytes, to, band_scales);
    if (sums == nullptr) continue;
    AddErrors(band, from, to, band_scales, {window > 0 ? searcher.columns() : nullptr, noise},
              *sums);
  }
  return counts;
}

}  // namespace narrowcast::cpu::internal
