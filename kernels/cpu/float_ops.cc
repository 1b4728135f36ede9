#include "narrowcast/kernels/cpu/float_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "narrowcast/kernels/cpu/float_ops.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"
#include "narrowcast/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::cpu::internal::HWY_NAMESPACE {
namespace {

using narrowcast::internal::ForEachBlockRun;
using narrowcast::internal::kInfinityBits;
using narrowcast::internal::kMagnitudeBits;

static_assert(kSegmentSlack >= kMaxLanes);

HWY_INLINE int64_t Lanes() { return static_cast<int64_t>(hn::Lanes(kF32)); }

template <bool kSigned>
HWY_INLINE Range MeasureRun(const float* values, int64_t length, Ints ceiling) {
  Ints below = hn::Zero(kI32);
  Ints above = hn::Zero(kI32);
  const auto include = [&](Ints bits) HWY_ATTR {
    const Ints magnitude = hn::And(bits, Splat(kMagnitudeBits));
    const Ints seen = hn::IfThenZeroElse(hn::Gt(magnitude, ceiling), magnitude);
    if constexpr (kSigned) {
      below = hn::Max(below, hn::IfNegativeThenElseZero(bits, seen));
      above = hn::Max(above, hn::IfNegativeThenZeroElse(bits, seen));
    } else {
      above = hn::Max(above, seen);
    }
  };
  for (; length >= Lanes(); length -= Lanes(), values += Lanes()) {
    include(BitsOf(hn::LoadU(kF32, values)));
  }
  if (length > 0) {
    include(BitsOf(hn::IfThenElseZero(hn::FirstN(kF32, length), hn::LoadU(kF32, values))));
  }
  return {.below = kSigned ? static_cast<uint32_t>(hn::ReduceMax(kI32, below)) : 0,
          .above = static_cast<uint32_t>(hn::ReduceMax(kI32, above))};
}

void Measure(const float* values, const RowRun& run, ScaleRule rule, Range* ranges) {
  if (run.width == 1) {
    for (int64_t i = 0; i < run.length; ++i) {
      ranges[run.block + i].Merge(narrowcast::internal::RangeOf(values[i], rule));
    }
    return;
  }
  const uint32_t ceiling = IsMx(rule) ? kMagnitudeBits : kInfinityBits - 1;
  ForEachBlockRun(run, [&](int64_t offset, int64_t length, int64_t block) HWY_ATTR {
    ranges[block].Merge(rule == ScaleRule::kMinmax
                            ? MeasureRun<true>(values + offset, length, Splat(ceiling))
                            : MeasureRun<false>(values + offset, length, Splat(ceiling)));
  });
}

void Spread(const float* per_block, const RowRun& run, float* per_element) {
  ForEachBlockRun(run, [&](int64_t offset, int64_t length, int64_t /*block*/) HWY_ATTR {
    const Floats entry = hn::Set(kF32, *per_block++);
    for (int64_t i = 0; i < length; i += Lanes()) hn::StoreU(entry, kF32, per_element + offset + i);
  });
}

void Divide(float* values, const float* scales, const float* zero_points, int64_t count) {
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count; i += Lanes()) {
    Floats x = hn::Div(hn::Load(kF32, values + i), hn::Load(kF32, scales + i));
    if (zero_points != nullptr) x = hn::Add(hn::Round(x), hn::Load(kF32, zero_points + i));
    hn::Store(x, kF32, values + i);
  }
}

void Multiply(float* values, const float* scales, const float* zero_points, int64_t count) {
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count; i += Lanes()) {
    Floats x = hn::Load(kF32, values + i);
    if (zero_points != nullptr) x = hn::Sub(x, hn::Load(kF32, zero_points + i));
    hn::Store(hn::Mul(x, hn::Load(kF32, scales + i)), kF32, values + i);
  }
}

void SubtractFinite(float* values, float* decoded, int64_t count) {
  for (int64_t i = 0; i < count; i += Lanes()) {
    const Floats x = hn::Load(kF32, values + i);
    const Floats error = hn::Sub(hn::Load(kF32, decoded + i), x);
    const auto keep = hn::And(hn::IsFinite(error), hn::FirstN(kF32, HWY_MIN(count - i, Lanes())));
    hn::Store(hn::IfThenElseZero(keep, x), kF32, values + i);
    hn::Store(hn::IfThenElseZero(keep, error), kF32, decoded + i);
  }
}

Digits SumSquares(const float* values, int64_t count, double factor) {
  const hn::Repartition<double, FloatTag> f64;
  const hn::Rebind<float, decltype(f64)> narrow;
  const auto next_digit = hn::Set(f64, static_cast<double>(uint64_t{1} << kDigitBits));
  auto high = hn::Zero(f64);
  auto low = hn::Zero(f64);
  for (int64_t i = 0; i < count; i += Lanes() / 2) {
    const auto x = hn::PromoteTo(f64, hn::Load(narrow, values + i));
    const auto square = hn::Mul(hn::Mul(x, x), hn::Set(f64, factor));
    const auto whole = hn::Trunc(square);
    high = hn::Add(high, whole);
    low = hn::Add(low, hn::Trunc(hn::Mul(hn::Sub(square, whole), next_digit)));
  }
  return {.high = hn::ReduceSum(f64, high), .low = hn::ReduceSum(f64, low)};
}

const FloatOps* Ops() {
  static constexpr FloatOps kOps = {Measure, Spread, Divide, Multiply, SubtractFinite, SumSquares};
  return &kOps;
}

}  // namespace
}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::cpu::internal {

HWY_EXPORT(Ops);

const FloatOps& BestFloatOps() { return *HWY_DYNAMIC_DISPATCH(Ops)(); }

}  // namespace narrowcast::cpu::internal
#endif
