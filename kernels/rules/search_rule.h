// The definition of the scale search and of error feedback, for host and device.
// docs/quantization.md states it in words.
//
// Every step is one IEEE float32 operation, and every sum has a fixed order. A product is rounded
// before it is added, but for those of a wide window's elimination and feedback, which are fused.
// The CPU and GPU kernels have inner loops of their own, and share all that is here.
#pragma once

#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/rules/scale_rule.h"

namespace narrowcast::internal {

// The widest block, and the widest window that is not a whole row.
inline constexpr int kMaxWindow = 128;
// A block's error is summed in order over each run of this many elements. Then neighbouring sums
// are added in pairs, until one is left.
inline constexpr int kSearchRun = 16;
// This share of a window's mean diagonal is added to the diagonal.
inline constexpr float kDamping = 0.01F;
// Adding and then taking away this number rounds to an integer, half to even.
inline constexpr float kRoundingAnchor = 0x1.8p23F;

// An integer type under 8 bits may have a negative scale, which puts its extra code on the
// positive side.
constexpr bool AllowsNegativeScales(const Format& narrow) {
  return narrow.is_integer() && narrow.sign_bit != 0 && narrow.bits < 8;
}

// Some inference kernels compute garbage from a negative scale. So only kAbsmax gets them, and
// checkpoints are searched under kFullRange.
constexpr bool SearchesBothSigns(ScaleRule rule, const Format& narrow) {
  return rule == ScaleRule::kAbsmax && AllowsNegativeScales(narrow);
}

// The scales that a search tries. Each is tried in a few variants, which share their rounding and
// differ only in where they saturate: with either sign, or with neighbouring zero points.
class Candidates {
 public:
  static constexpr int kMostVariants = 3;

  // The range of x / |scale| that a variant can hold.
  struct Bounds {
    float lowest = 0;
    float highest = 0;
  };

  Candidates() = default;
  explicit Candidates(const ScaledCast& scaled)
      : recipe_(scaled),
        integers_(FormatOf(scaled.cast.to).is_integer()),
        highest_(MaxValue(FormatOf(scaled.cast.to))),
        lowest_(-static_cast<float>(FormatOf(scaled.cast.to).sign_bit)),
        step_(FormatOf(scaled.cast.to).bits < 8 ? 3.0F / 128 : 1.0F / 256),
        scales_(scaled.rule == ScaleRule::kNvfp4    ? 17
                : IsMx(scaled.rule)                 ? 3
                : scaled.rule == ScaleRule::kMinmax ? 16
                                                    : 24),
        variants_(scaled.rule == ScaleRule::kMinmax                          ? 3
                  : SearchesBothSigns(scaled.rule, FormatOf(scaled.cast.to)) ? 2
                                                                             : 1),
        scale_sign_(static_cast<uint32_t>(FormatOf(scaled.scale_type).sign_bit)) {}

  NARROWCAST_HOST_DEVICE bool integers() const { return integers_; }
  NARROWCAST_HOST_DEVICE int scales() const { return scales_; }
  NARROWCAST_HOST_DEVICE int variants() const { return variants_; }

  // Scale number `index`, in its first variant, of a block whose own rule gives `plain`.
  NARROWCAST_HOST_DEVICE ComputedScale At(int index, const ComputedScale& plain, const Range& range,
                                          float global) const {
    const ScaleRule rule = recipe_.rule();
    uint32_t code = 0;
    if (rule == ScaleRule::kNvfp4 || IsMx(rule)) {
      const int wanted = static_cast<int>(plain.code) + index - scales_ / 2;
      const int least = IsMx(rule) ? 0 : 1;
      const int most = IsMx(rule) ? 0xFE : 0x7E;
      code = static_cast<uint32_t>(wanted < least ? least : wanted > most ? most : wanted);
    } else {
      const int larger = rule == ScaleRule::kMinmax ? 2 : 7;
      code = recipe_.codec().Encode(plain.block.scale *
                                    (1 + static_cast<float>(larger - index) * step_));
    }
    ComputedScale candidate = recipe_.Decoded(code, global);
    float reach = integers_ ? fmaxf(-lowest_, highest_) : highest_;
    if (rule == ScaleRule::kMinmax) {
      // The middle of the block's range goes to the middle of the codes.
      const float middle = 0.5F * BitCast<float>(range.above) - 0.5F * BitCast<float>(range.below);
      const float centred = 0.5F * (lowest_ + highest_) - middle / candidate.block.scale;
      const float zero_point = rintf(fminf(fmaxf(centred, lowest_ + 1), highest_ - 1));
      candidate.block.zero_point = static_cast<int32_t>(zero_point) - 1;
      reach = fmaxf(zero_point - lowest_, highest_ - zero_point) + 1;
    }
    return recipe_.Fitted(candidate, reach, global);
  }

  NARROWCAST_HOST_DEVICE ComputedScale Variant(ComputedScale first, int variant) const {
    if (recipe_.rule() == ScaleRule::kMinmax) {
      first.block.zero_point += variant;
    } else if (variant == 1) {
      first.code ^= scale_sign_;
      first.block.scale = -first.block.scale;
    }
    return first;
  }

  // For an integer target.
  NARROWCAST_HOST_DEVICE Bounds BoundsOf(const BlockScale& block) const {
    if (block.scale < 0) return {-highest_, -lowest_};
    const auto zero_point = static_cast<float>(block.zero_point);
    return {lowest_ - zero_point, highest_ - zero_point};
  }

 private:
  ScaleRecipe recipe_;
  bool integers_ = false;
  float highest_ = 0;
  float lowest_ = 0;
  float step_ = 0;
  int scales_ = 0;
  int variants_ = 0;
  uint32_t scale_sign_ = 0;
};

// A tensor's importance, which is a vector, or windows of moments, or absent.
class Importance {
 public:
  NARROWCAST_HOST_DEVICE Importance(const Search& search, const float* values)
      : search_(search), values_(values) {}

  NARROWCAST_HOST_DEVICE float OfColumn(int64_t column) const {
    if (search_.window == 0) return 1;
    return fabsf(values_[column * search_.window + column % search_.window]);
  }

  // What the search weighs a column by: its share of the largest importance in its block. A block
  // of dead columns is searched as if they were all alike.
  NARROWCAST_HOST_DEVICE float WeightOf(int64_t column, float largest) const {
    return largest > 0 ? OfColumn(column) / largest : 1;
  }
  NARROWCAST_HOST_DEVICE float LargestInBlock(int64_t column) const {
    const int64_t first = column - column % search_.width;
    float largest = 0;
    for (int64_t i = first; i < first + search_.width && i < search_.columns; ++i) {
      largest = fmaxf(largest, OfColumn(i));
    }
    return largest;
  }

  // The columns of window `index` that lie inside the tensor.
  NARROWCAST_HOST_DEVICE int WidthOf(int64_t index) const {
    const int64_t left = search_.columns - index * search_.window;
    return static_cast<int>(left < search_.window ? left : search_.window);
  }
  NARROWCAST_HOST_DEVICE float Entry(int64_t index, int row, int column) const {
    return values_[(index * search_.window + row) * search_.window + column];
  }
  // Only the upper triangle counts.
  NARROWCAST_HOST_DEVICE float Moment(int64_t index, int a, int b) const {
    return a < b ? Entry(index, a, b) : Entry(index, b, a);
  }

  // Columns are rounded in falling order of this, and equal ones from the left. Comparing bits
  // gives an order even to values that were not checked.
  NARROWCAST_HOST_DEVICE uint32_t OrderKey(int64_t index, int column) const {
    return BitCast<uint32_t>(fabsf(Entry(index, column, column)));
  }
  // How many columns of its window are rounded before this one.
  NARROWCAST_HOST_DEVICE int RankOf(int64_t index, int column) const {
    const auto bits = [&](int i) { return OrderKey(index, i); };
    const uint32_t own = bits(column);
    int rank = 0;
    for (int i = 0; i < WidthOf(index); ++i)
      rank += bits(i) > own || (bits(i) == own && i < column);
    return rank;
  }

  enum class Fault : uint8_t { kNone, kNotFinite, kNegative, kNotSymmetric };

  // Moments that were summed in float32 or bfloat16 may differ a little from their mirror images.
  NARROWCAST_HOST_DEVICE Fault FaultAt(int64_t index, int row, int column) const {
    const float value = Entry(index, row, column);
    if (!(fabsf(value) < BitCast<float>(kInfinityBits))) return Fault::kNotFinite;
    if (row == column) return value < 0 ? Fault::kNegative : Fault::kNone;
    const float gap = fabsf(value - Entry(index, column, row));
    if (!(gap > 0)) return Fault::kNone;
    const float size = sqrtf(Entry(index, row, row)) * sqrtf(Entry(index, column, column));
    return gap > size / 128 ? Fault::kNotSymmetric : Fault::kNone;
  }

 private:
  Search search_;
  const float* values_;
};

// What is added to the diagonal of a window's moments, once they are in order and over the largest.
template <typename Diagonal>
NARROWCAST_HOST_DEVICE float DampingOf(int width, Diagonal diagonal) {
  float trace = 0;
  for (int j = 0; j < width; ++j) trace += diagonal(j);
  return kDamping * (trace / static_cast<float>(width));
}

// What feedback needs of one window. Its damped moments, with the columns in `order` and over the
// largest, are (I + U) D (I + U)^T, where U is strictly upper triangular and D diagonal. Column k
// is then rounded from x_k + the sum over j < k of (x_j - its dequantized value) U_jk. That is
// GPTQ's result, with no inverse to take.
//
// U and D come from eliminating the last column first. If a pivot falls under half the damping,
// the moments are not positive semidefinite, and the window gets no feedback: its U is zero.
//
// A row's noise is its errors' quadratic form under the damped moments. That is the sum, in order
// and in float64, of weight_k (that sum for column k - its dequantized value)^2, whichever way the
// columns were rounded. Feedback counts on later columns to make up for earlier ones, and they
// cannot where they saturate, or where nearly singular moments ask for many steps. So each row is
// rounded both with feedback and without, and keeps feedback only if that has less noise. Rounding
// without it gives each element its least error, so the row then gains under the undamped moments
// too. A finite input that dequantizes to an infinity of its type has infinite noise.
struct alignas(16) WindowFactor {
  float u[kMaxWindow][kMaxWindow];  // Zero outside the triangle.
  // D times the largest moment. If the window gets no feedback, the moments' own diagonal.
  double weight[kMaxWindow];
  uint8_t order[kMaxWindow];
};

// What the kernels keep for each column of a tensor that has importance.
struct ColumnWeights {
  float search = 1;
  float root = 1;  // Of its importance. The report multiplies its inputs and errors by it.
};

constexpr bool HasFeedback(const Search& search) { return search.window > 1; }

// Whether its one window is a row too wide for a WindowFactor.
constexpr bool HasWideWindow(const Search& search) { return search.window > kMaxWindow; }

constexpr int64_t WindowCount(const Search& search) {
  return search.window == 0 ? 0 : DivideUp(search.columns, search.window);
}

constexpr int64_t ImportanceElements(const Search& search) {
  return WindowCount(search) * search.window * search.window;
}

}  // namespace narrowcast::internal
