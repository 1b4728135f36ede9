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

constexpr int kTile = Triangle::kTile;

static_assert(kPanelRows % kMaxLanes == 0 && kTile % kMaxLanes == 0);

HWY_INLINE Floats LoadRows(const PerRow& rows, size_t first) {
  return hn::Load(kF32, rows.data() + first);
}

template <bool kFused>
HWY_INLINE Floats PlusProduct(Floats sum, Floats a, Floats b) {
  if constexpr (!kFused) return hn::Add(sum, hn::Mul(a, b));
  if constexpr (HWY_NATIVE_FMA) return hn::MulAdd(a, b, sum);
  PerRow lanes[3];
  hn::Store(a, kF32, lanes[0].data());
  hn::Store(b, kF32, lanes[1].data());
  hn::Store(sum, kF32, lanes[2].data());
  for (size_t i = 0; i < hn::Lanes(kF32); ++i) {
    lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return LoadRows(lanes[2], 0);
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
  std::array<PerRow, kMaxWindow> units;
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

template <bool kFused>
bool EliminateStrip(Triangle& moments, const Strip& strip, float least_pivot) {
  const auto lanes = static_cast<int>(hn::Lanes(kF32));
  for (int k = strip.end - 1; k >= strip.start; --k) {
    float* const column = moments.column(k);
    const float pivot = column[k];
    if (!(pivot >= least_pivot)) return false;
    std::array<float, kStripColumns> inner;  // Its moments with the strip's other columns.
    std::copy(column + strip.start, column + k, inner.begin());
    for (int top = 0; top < strip.start; top += kTile) {
      std::copy_n(column + top, kTile, strip.tiles[top / kTile].moments[strip.end - 1 - k]);
    }
    // What a vector does under the diagonal is never read.
    for (int i = 0; i < k; i += lanes) {
      hn::StoreU(hn::Div(hn::LoadU(kF32, column + i), hn::Set(kF32, pivot)), kF32, column + i);
    }
    column[k] = pivot;
    for (int top = 0; top < strip.start; top += kTile) {
      std::copy_n(column + top, kTile, strip.tiles[top / kTile].u[strip.end - 1 - k]);
    }
    for (int j = strip.start; j < k; ++j) {
      float* const other = moments.column(j);
      const Floats negated = hn::Set(kF32, -inner[j - strip.start]);
      for (int i = 0; i <= j; i += lanes) {
        const Floats u = hn::LoadU(kF32, column + i);
        hn::StoreU(PlusProduct<kFused>(hn::LoadU(kF32, other + i), u, negated), kF32, other + i);
      }
    }
  }
  return true;
}

template <bool kFused>
void UpdateColumns(Triangle& moments, const Strip& strip, int tile_column) {
  constexpr int kHeld = 8;  // Columns, of which one vector each stays in a register.
  const StripTile& own = strip.tiles[tile_column];
  std::array<float*, kTile> columns;
  for (int j = 0; j < kTile; ++j) columns[j] = moments.column(tile_column * kTile + j);
  for (int i = 0; i < (tile_column + 1) * kTile; i += static_cast<int>(hn::Lanes(kF32))) {
    const StripTile& rows = strip.tiles[i / kTile];
    for (int left = 0; left < kTile; left += kHeld) {
      Floats held[kHeld];
      HWY_UNROLL(8)
      for (int j = 0; j < kHeld; ++j) held[j] = hn::LoadU(kF32, columns[left + j] + i);
      for (int k = 0; k < strip.end - strip.start; ++k) {
        const Floats negated = hn::Neg(hn::Load(kF32, rows.u[k] + i % kTile));
        HWY_UNROLL(8)
        for (int j = 0; j < kHeld; ++j) {
          held[j] = PlusProduct<kFused>(held[j], negated, hn::Set(kF32, own.moments[k][left + j]));
        }
      }
      HWY_UNROLL(8)
      for (int j = 0; j < kHeld; ++j) hn::StoreU(held[j], kF32, columns[left + j] + i);
    }
  }
}

HWY_INLINE Floats Dequantized(Floats value, const Trial& chosen, bool integers, size_t first) {
  const Floats scale = LoadRows(chosen.scale, first);
  const Floats y = hn::Div(value, scale);
  return hn::Mul(integers ? hn::Clamp(NearestInteger(y), LoadRows(chosen.lowest[0], first),
                                      LoadRows(chosen.highest[0], first))
                          : hn::CopySignToAbs(NearestE2m1(hn::Abs(y)), y),
                 scale);
}

// Rounds one column of some rows in one way. `sum` is the input with the earlier errors passed on
// to it. Returns the column's own error.
HWY_INLINE Floats RoundColumn(const WindowRounding& window, const Trial& chosen, Floats input,
                              Floats sum, Floats rounded, size_t first, PerRow& residuals) {
  const Floats restored = Dequantized(rounded, chosen, window.integers, first);
  const auto overflows = hn::Gt(hn::Abs(restored), hn::Set(kF32, window.largest_finite));
  const auto counts = hn::And(hn::IsFinite(input), hn::IsFinite(LoadRows(chosen.scale, first)));
  const Floats residual = hn::IfThenElse(overflows, hn::Inf(kF32), hn::Sub(sum, restored));
  hn::Store(hn::IfThenElseZero(counts, residual), kF32, residuals.data() + first);
  const Floats error = hn::Sub(input, restored);
  return hn::IfThenElseZero(hn::And(hn::IsFinite(error), hn::IsFinite(rounded)), error);
}

HWY_INLINE void AddNoise(const PerRow& residuals, double weight, RowNoise& noise) {
  for (int row = 0; row < kPanelRows; ++row) {
    const double residual = residuals[row];
    noise[row] += residual * residual * weight;
  }
}

// Both ways go through the factor together, since a wide one comes from memory.
template <bool kFused>
BothWays<RowNoise> RoundWindow(const WindowRounding& window, PerRow* columns) {
  // So many columns take in the earlier errors together, from registers. Widths are whole quads.
  constexpr int kChunk = narrowcast::internal::kQuad;
  const Factor& factor = *window.factor;
  BothWays<PerRow>* const errors = window.errors;
  BothWays<RowNoise> noise{};
  for (int start = 0; start < factor.width; start += kChunk) {
    std::array<const float*, kChunk> u;
    for (int i = 0; i < kChunk; ++i) u[i] = factor.u.column(start + i);
    std::array<BothWays<PerRow>, kChunk> residuals;
    for (size_t first = 0; first < kPanelRows; first += hn::Lanes(kF32)) {
      Floats alone[kChunk];
      Floats fed[kChunk];
      const auto pass_on = [&](int from, int first_taker) HWY_ATTR {
        const Floats error_alone = LoadRows(errors[from].alone, first);
        const Floats error_fed = LoadRows(errors[from].fed, first);
        HWY_UNROLL(4)
        for (int i = first_taker; i < kChunk; ++i) {
          const Floats share = hn::Set(kF32, u[i][from]);
          alone[i] = PlusProduct<kFused>(alone[i], error_alone, share);
          fed[i] = PlusProduct<kFused>(fed[i], error_fed, share);
        }
      };
      HWY_UNROLL(4)
      for (int i = 0; i < kChunk; ++i) {
        alone[i] = fed[i] = LoadRows(columns[factor.order[start + i]], first);
      }
      for (int j = 0; j < start; ++j) pass_on(j, 0);
      HWY_UNROLL(4)
      for (int i = 0; i < kChunk; ++i) {
        const int column = factor.order[start + i];
        const Trial& chosen = window.chosen[column / window.block_width];
        const Floats input = LoadRows(columns[column], first);
        hn::Store(RoundColumn(window, chosen, input, alone[i], input, first, residuals[i].alone),
                  kF32, errors[start + i].alone.data() + first);
        hn::Store(RoundColumn(window, chosen, input, fed[i], fed[i], first, residuals[i].fed), kF32,
                  errors[start + i].fed.data() + first);
        hn::Store(fed[i], kF32, columns[column].data() + first);
        pass_on(start + i, i + 1);
      }
    }
    for (int i = 0; i < kChunk; ++i) {
      AddNoise(residuals[i].alone, factor.weight[start + i], noise.alone);
      AddNoise(residuals[i].fed, factor.weight[start + i], noise.fed);
    }
  }
  return noise;
}

template <bool kFused>
constexpr SearchOps kSearchOps = {SearchBlock, EliminateStrip<kFused>, UpdateColumns<kFused>,
                                  RoundWindow<kFused>};

const SearchOps* SearchTable(bool fused) { return fused ? &kSearchOps<true> : &kSearchOps<false>; }

}  // namespace
}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::cpu::internal {

HWY_EXPORT(SearchTable);

const SearchOps& BestSearchOps(int64_t window) {
  return *HWY_DYNAMIC_DISPATCH(SearchTable)(window > kMaxWindow);
}

}  // namespace narrowcast::cpu::internal
#endif
