#include "narrowcast/kernels/cpu/search_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "narrowcast/kernels/cpu/search_ops.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"
#include "narrowcast/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::cpu::internal::HWY_NAMESPACE {
namespace {

using narrowcast::internal::kInfinityBits;
using narrowcast::internal::kRoundingAnchor;
using narrowcast::internal::kSearchRun;

static_assert(kPanelRows % kMaxLanes == 0);

HWY_INLINE Floats LoadRows(const PerRow& rows, size_t first) {
  return hn::Load(kF32, rows.data() + first);
}

// Exact under 2^22, and beyond that still far outside any bounds.
HWY_INLINE Floats NearestInteger(Floats y) {
  const Floats anchor = hn::Set(kF32, kRoundingAnchor);
  return hn::Sub(hn::Add(y, anchor), anchor);
}

// The nearest magnitude of float4_e2m1fn. Its step is half of max(1, the power of two below).
HWY_INLINE Floats NearestE2m1(Floats magnitude) {
  const Floats held = hn::Min(magnitude, hn::Set(kF32, 6.0F));
  const Ints binade = hn::Max(hn::And(BitsOf(held), Splat(kInfinityBits)), Splat(0x3F800000));
  const Floats anchor = AsFloats(hn::Add(binade, Splat(22U << 23U)));
  return hn::Sub(hn::Add(held, anchor), anchor);
}

// `units` are the values over the plain scale, or for floats their magnitudes. kVariants is 0 for
// floats. It writes each variant's sum for a run, in the trial's own units.
template <int kVariants>
HWY_INLINE void SumRun(const PerRow* units, const float* weights, const Trial& trial, Floats ratio,
                       size_t first, PerRow* sums) {
  constexpr int kSums = HWY_MAX(kVariants, 1);
  Floats sum[kSums];
  for (Floats& each : sum) each = hn::Zero(kF32);
  HWY_UNROLL(4)
  for (int i = 0; i < kSearchRun; ++i) {
    const Floats y = hn::Mul(LoadRows(units[i], first), ratio);
    const Floats nearest = kVariants == 0 ? NearestE2m1(y) : NearestInteger(y);
    HWY_UNROLL(3)
    for (int variant = 0; variant < kSums; ++variant) {
      const Floats held = kVariants == 0
                              ? nearest
                              : hn::Clamp(nearest, LoadRows(trial.lowest[variant], first),
                                          LoadRows(trial.highest[variant], first));
      const Floats miss = hn::Sub(held, y);
      sum[variant] = hn::Add(sum[variant], hn::Mul(hn::Mul(miss, miss), hn::Set(kF32, weights[i])));
    }
  }
  for (int variant = 0; variant < kSums; ++variant) {
    hn::Store(sum[variant], kF32, sums[variant].data() + first);
  }
}

template <int kVariants>
PerRow SearchIn(const BlockSearch& search) {
  constexpr int kSums = HWY_MAX(kVariants, 1);
  const int runs = search.width / kSearchRun;
  Panel units;
  PerRow sums[kMaxWindow / kSearchRun][kSums];
  PerRow chosen;
  for (size_t first = 0; first < kPanelRows; first += hn::Lanes(kF32)) {
    const Floats plain = LoadRows(search.trials[0].scale, first);
    for (int i = 0; i < search.width; ++i) {
      const Floats unit = hn::Div(LoadRows(search.columns[i], first), plain);
      hn::Store(kVariants == 0 ? hn::Abs(unit) : unit, kF32, units[i].data() + first);
    }
    Floats least = hn::Zero(kF32);
    Floats best = hn::Zero(kF32);
    for (int index = 0; index < search.trial_count; ++index) {
      const Trial& trial = search.trials[index];
      const Floats ratio = hn::Div(plain, LoadRows(trial.scale, first));
      for (int run = 0; run < runs; ++run) {
        SumRun<kVariants>(&units[run * kSearchRun], search.weights + run * kSearchRun, trial, ratio,
                          first, sums[run]);
      }
      for (int variant = 0; variant < (index == 0 ? 1 : kSums); ++variant) {
        for (int gap = 1; gap < runs; gap *= 2) {
          for (int run = 0; run < runs; run += 2 * gap) {
            hn::Store(hn::Add(LoadRows(sums[run][variant], first),
                              LoadRows(sums[run + gap][variant], first)),
                      kF32, sums[run][variant].data() + first);
          }
        }
        const Floats error = hn::Div(LoadRows(sums[0][variant], first), hn::Mul(ratio, ratio));
        if (index == 0) least = error;
        const auto better = hn::Lt(error, least);
        least = hn::IfThenElse(better, error, least);
        best = hn::IfThenElse(better, hn::Set(kF32, index * kSums + variant), best);
      }
    }
    hn::Store(best, kF32, chosen.data() + first);
  }
  return chosen;
}

PerRow SearchBlock(const BlockSearch& search) {
  if (!search.integers) return SearchIn<0>(search);
  if (search.variants == 1) return SearchIn<1>(search);
  return search.variants == 2 ? SearchIn<2>(search) : SearchIn<3>(search);
}

bool Factor(float (*moments)[kMaxWindow], int width, float least_pivot) {
  const auto lanes = static_cast<int>(hn::Lanes(kF32));
  alignas(64) float u[kMaxWindow] = {};
  for (int k = width - 1; k >= 0; --k) {
    const float pivot = moments[k][k];
    if (!(pivot >= least_pivot)) return false;
    for (int i = 0; i < k; i += lanes) {
      hn::Store(hn::Div(hn::LoadU(kF32, moments[k] + i), hn::Set(kF32, pivot)), kF32, u + i);
    }
    // What a vector does past the diagonal is never read.
    for (int j = 0; j < k; ++j) {
      const Floats moment = hn::Set(kF32, moments[k][j]);
      for (int i = 0; i <= j; i += lanes) {
        hn::StoreU(hn::Sub(hn::LoadU(kF32, moments[j] + i), hn::Mul(hn::Load(kF32, u + i), moment)),
                   kF32, moments[j] + i);
      }
    }
    std::copy_n(u, k, moments[k]);
  }
  return true;
}

HWY_INLINE Floats Dequantized(Floats value, const Trial& chosen, bool integers, size_t first) {
  const Floats scale = LoadRows(chosen.scale, first);
  const Floats y = hn::Div(value, scale);
  return hn::Mul(integers ? hn::Clamp(NearestInteger(y), LoadRows(chosen.lowest[0], first),
                                      LoadRows(chosen.highest[0], first))
                          : hn::CopySignToAbs(NearestE2m1(hn::Abs(y)), y),
                 scale);
}

RowNoise NoiseOf(const Panel& residuals, const WindowRounding& window) {
  RowNoise noise{};
  for (int k = 0; k < window.width; ++k) {
    for (int row = 0; row < kPanelRows; ++row) {
      const double residual = residuals[k][row];
      noise[row] += residual * residual * window.factor->weight[k];
    }
  }
  return noise;
}

template <bool kFeeds>
RowNoise RoundIn(const WindowRounding& window, Panel& panel) {
  const WindowFactor& factor = *window.factor;
  // So many columns take in the earlier errors together, from registers. Widths are whole quads.
  constexpr int kChunk = narrowcast::internal::kQuad;
  Panel errors;
  Panel residuals;
  for (size_t first = 0; first < kPanelRows; first += hn::Lanes(kF32)) {
    for (int start = 0; start < window.width; start += kChunk) {
      Floats values[kChunk];
      const auto pass_on = [&](Floats error, int from, int first_taker) HWY_ATTR {
        HWY_UNROLL(4)
        for (int i = first_taker; i < kChunk; ++i) {
          values[i] = hn::Add(values[i], hn::Mul(error, hn::Set(kF32, factor.u[from][start + i])));
        }
      };
      HWY_UNROLL(4)
      for (int i = 0; i < kChunk; ++i) values[i] = LoadRows(panel[factor.order[start + i]], first);
      for (int j = 0; j < start; ++j) pass_on(LoadRows(errors[j], first), j, 0);
      HWY_UNROLL(4)
      for (int i = 0; i < kChunk; ++i) {
        const int column = factor.order[start + i];
        const Trial& chosen = window.chosen[column / window.block_width];
        const Floats input = LoadRows(panel[column], first);
        const Floats rounded = kFeeds ? values[i] : input;
        const Floats restored = Dequantized(rounded, chosen, window.integers, first);
        Floats error = hn::Sub(input, restored);
        error = hn::IfThenElseZero(hn::And(hn::IsFinite(error), hn::IsFinite(rounded)), error);
        const auto overflows = hn::Gt(hn::Abs(restored), hn::Set(kF32, window.largest_finite));
        const auto counts =
            hn::And(hn::IsFinite(input), hn::IsFinite(LoadRows(chosen.scale, first)));
        const Floats residual =
            hn::IfThenElse(overflows, hn::Inf(kF32), hn::Sub(values[i], restored));
        hn::Store(hn::IfThenElseZero(counts, residual), kF32, residuals[start + i].data() + first);
        hn::Store(error, kF32, errors[start + i].data() + first);
        hn::Store(rounded, kF32, panel[column].data() + first);
        pass_on(error, start + i, i + 1);
      }
    }
  }
  return NoiseOf(residuals, window);
}

RowNoise RoundWindow(const WindowRounding& window, bool feeds, Panel& panel) {
  return feeds ? RoundIn<true>(window, panel) : RoundIn<false>(window, panel);
}

const SearchOps* SearchTable() {
  static constexpr SearchOps kOps = {SearchBlock, Factor, RoundWindow};
  return &kOps;
}

}  // namespace
}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::cpu::internal {

HWY_EXPORT(SearchTable);

const SearchOps& BestSearchOps() { return *HWY_DYNAMIC_DISPATCH(SearchTable)(); }

}  // namespace narrowcast::cpu::internal
#endif
