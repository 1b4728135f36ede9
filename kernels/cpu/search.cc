#include "narrowcast/kernels/cpu/search.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/cpu/search_ops.h"

namespace narrowcast::cpu::internal {
namespace {

using namespace narrowcast::internal;

void FactorWindow(const Importance& importance, int64_t index, WindowFactor& factor) {
  const int width = importance.WidthOf(index);
  for (int column = 0; column < width; ++column) {
    const int rank = importance.RankOf(index, column);
    factor.order[rank] = column;
    factor.weight[rank] = importance.Entry(index, column, column);
  }
  const float largest = importance.Entry(index, factor.order[0], factor.order[0]);
  const auto moments = std::make_unique<float[][kMaxWindow]>(kMaxWindow);
  float trace = 0;
  for (int j = 0; j < width; ++j) {
    for (int i = 0; i <= j; ++i) {
      moments[j][i] = importance.Moment(index, factor.order[i], factor.order[j]) / largest;
    }
    trace += moments[j][j];
  }
  const float damping = kDamping * (trace / static_cast<float>(width));
  for (int j = 0; j < width; ++j) moments[j][j] += damping;
  if (!BestSearchOps().factor(moments.get(), width, 0.5F * damping)) return;
  for (int k = 0; k < width; ++k) {
    for (int j = 0; j < k; ++j) factor.u[j][k] = moments[k][j];
    factor.weight[k] = static_cast<double>(moments[k][k]) * largest;
  }
}

// Takes a tensor through the search a few rows at a time.
class Searcher {
 public:
  Searcher(const ScaledCast& scaled, const Scales& scales)
      : search_(scaled.search),
        recipe_(scaled),
        candidates_(scaled),
        global_(GlobalScaleOrOne(scales)),
        columns_(search_.columns),
        factors_(HasFeedback(search_) ? WindowCount(search_) : 0),
        trials_(candidates_.scales() + 1) {
    const Importance importance(search_, scales.importance);
    float largest = 0;
    for (int64_t column = 0; column < search_.columns; ++column) {
      if (column % search_.width == 0) largest = importance.LargestInBlock(column);
      columns_[column] = {importance.WeightOf(column, largest), sqrtf(importance.OfColumn(column))};
    }
    for (int64_t index = 0; index < std::ssize(factors_); ++index) {
      FactorWindow(importance, index, factors_[index]);
    }
  }

  const ColumnWeights* columns() const { return columns_.data(); }

  // Stores the scales of up to kPanelRows rows, whose blocks have `ranges`, and leaves in `values`
  // what is to be rounded. With feedback, it adds to `noise` the root of each row's in each window.
  void Run(float* values, int rows, const Range* ranges, const Scales& scales,
           std::vector<float>& noise) {
    const int64_t stride = search_.columns;
    const int64_t row_blocks = DivideUp(stride, search_.width);
    const int64_t step = HasFeedback(search_) ? search_.window : search_.width;
    for (int64_t start = 0; start < stride; start += step) {
      const auto width = static_cast<int>(std::min(step, stride - start));
      if (width < step || rows < kPanelRows) panel_ = {};
      for (int row = 0; row < rows; ++row) {
        for (int i = 0; i < width; ++i) panel_[i][row] = values[row * stride + start + i];
      }
      for (int offset = 0; offset < width; offset += search_.width) {
        SearchBlock(start, offset, rows, (start + offset) / search_.width, row_blocks, ranges,
                    scales);
      }
      if (HasFeedback(search_))
        FeedBack(factors_[start / step], width, rows, values + start, noise);
    }
  }

 private:
  // `corner` is where the panel's values came from.
  void FeedBack(const WindowFactor& factor, int width, int rows, float* corner,
                std::vector<float>& noise) {
    const WindowRounding window{.factor = &factor,
                                .width = width,
                                .chosen = chosen_.data(),
                                .block_width = static_cast<int>(search_.width),
                                .integers = candidates_.integers(),
                                .largest_finite = recipe_.largest_finite()};
    const RowNoise alone = ops_.round_window(window, /*feeds=*/false, panel_);
    const RowNoise fed = ops_.round_window(window, /*feeds=*/true, panel_);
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

  Panel panel_{};
  std::array<Trial, kMaxWindow / kSearchRun> chosen_{};
  const SearchOps& ops_ = BestSearchOps();
  const Search search_;
  const ScaleRecipe recipe_;
  const Candidates candidates_;
  const float global_;
  std::vector<ColumnWeights> columns_;
  std::vector<WindowFactor> factors_;
  std::vector<Trial> trials_;
};

}  // namespace

Counts SearchAndQuantize(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                         const Scales& scales, ErrorSums* sums) {
  // A band is widened, measured, searched and rounded while it is in the second-level cache.
  constexpr int64_t kBandElements = 16384;
  const auto& [width, columns, window] = scaled.search;
  const int64_t all_rows = scaled.grid.elements / columns;
  const int64_t band_rows = DivideUp(kBandElements, kPanelRows * columns) * kPanelRows;
  const int64_t row_blocks = DivideUp(columns, width);
  const Cast widen{
      scaled.cast.from, DataType::kFloat32, {Rounding::kHalfEven, Overflow::kNonfinite}};
  const auto searcher = std::make_unique<Searcher>(scaled, scales);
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
      searcher->Run(
          &values[row * columns], static_cast<int>(std::min<int64_t>(kPanelRows, rows - row)),
          &ranges[row * row_blocks], ScalesFrom(scaled, band_scales, row * row_blocks), noise);
    }
    const ScaledCast rounding{.cast = {DataType::kFloat32, scaled.cast.to, scaled.cast.modes},
                              .grid = band.grid,
                              .scale_type = scaled.scale_type};
    counts += ConvertScaled(rounding, value_bytes, to, band_scales);
    if (sums == nullptr) continue;
    AddErrors(band, from, to, band_scales, {window > 0 ? searcher->columns() : nullptr, noise},
              *sums);
  }
  return counts;
}

}  // namespace narrowcast::cpu::internal
