// Loads each hot format into float32 lanes, and stores such lanes back with one rounding.
// Highway compiles this file once for each instruction set, hence the toggling include guard.
#if defined(NARROWCAST_KERNELS_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_KERNELS_CPU_LANES_INL_H_
#undef NARROWCAST_KERNELS_CPU_LANES_INL_H_
#else
#define NARROWCAST_KERNELS_CPU_LANES_INL_H_
#endif

#include <cstdint>
#include <limits>

#include "hwy/highway.h"
#include "narrowcast/kernels/hot_pairs.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::cpu::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using narrowcast::internal::kFormat;
using narrowcast::internal::LastBeforeOverflow;
using narrowcast::internal::MaxValue;
using narrowcast::internal::PowerOfTwo;

inline constexpr size_t kMaxLanes = 16;
using FloatTag = hn::CappedTag<float, kMaxLanes>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<hn::RebindToSigned<FloatTag>>;
inline constexpr FloatTag kF32;
inline constexpr hn::RebindToSigned<FloatTag> kI32;
inline constexpr hn::RebindToUnsigned<FloatTag> kU32;
inline constexpr hn::Repartition<uint64_t, FloatTag> kPairs;
inline constexpr hn::Rebind<uint8_t, decltype(kPairs)> kPairBytes;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Highway's emulation of float16 leaves some results unspecified, so only F16C is trusted.
inline constexpr bool kHardwareFloat16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

HWY_INLINE Ints Splat(uint64_t value) { return hn::Set(kI32, static_cast<int32_t>(value)); }
HWY_INLINE Ints BitsOf(Floats x) { return hn::BitCast(kI32, x); }
HWY_INLINE Floats AsFloats(Ints bits) { return hn::BitCast(kF32, bits); }

// Counts for each lane. Add them up before 2^31 elements have gone by.
struct LaneTally {
  Ints overflow;
  Ints nan;
};
HWY_INLINE LaneTally ZeroTally() { return {.overflow = hn::Zero(kI32), .nan = hn::Zero(kI32)}; }
HWY_INLINE Counts Sum(const LaneTally& tally) {
  return {.overflow = static_cast<uint64_t>(hn::ReduceSum(kI32, tally.overflow)),
          .nan = static_cast<uint64_t>(hn::ReduceSum(kI32, tally.nan))};
}

template <typename Mask>
HWY_INLINE void Count(Mask mask, Ints& counter) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  counter = hn::MaskedSubOr(counter, hn::RebindMask(kI32, mask), counter, hn::Set(kI32, -1));
#else
  counter = hn::Sub(counter, hn::VecFromMask(kI32, hn::RebindMask(kI32, mask)));
#endif
}

// One code in each lane, zero-extended.
template <int kBits>
HWY_INLINE Ints LoadCodes(const uint8_t* data) {
  if constexpr (kBits == 4) {
    const auto bytes = hn::PromoteTo(kPairs, hn::PromoteTo(hn::Rebind<uint32_t, decltype(kPairs)>(),
                                                           hn::LoadU(kPairBytes, data)));
    return hn::And(hn::BitCast(kI32, hn::Or(bytes, hn::ShiftLeft<28>(bytes))), Splat(0xF));
  } else {
    const hn::Rebind<hwy::UnsignedFromSize<kBits / 8>, FloatTag> tag;
    const auto codes = hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, decltype(tag)>(), data));
    if constexpr (kBits == 32) {
      return hn::BitCast(kI32, codes);
    } else {
      return hn::PromoteTo(kI32, codes);
    }
  }
}

// Stores the low kBits of each lane.
template <int kBits>
HWY_INLINE void StoreCodes(Ints codes, uint8_t* data) {
  if constexpr (kBits == 4) {
    const auto pairs = hn::BitCast(kPairs, hn::And(codes, Splat(0xF)));
    hn::StoreU(hn::TruncateTo(kPairBytes, hn::Or(pairs, hn::ShiftRight<28>(pairs))), kPairBytes,
               data);
  } else {
    const hn::Rebind<hwy::UnsignedFromSize<kBits / 8>, FloatTag> tag;
    const hn::Repartition<uint8_t, decltype(tag)> bytes;
    if constexpr (kBits == 32) {
      hn::StoreU(hn::BitCast(bytes, codes), bytes, data);
    } else {
      hn::StoreU(hn::BitCast(bytes, hn::TruncateTo(tag, hn::BitCast(kU32, codes))), bytes, data);
    }
  }
}

template <DataType kType>
HWY_INLINE Floats DecodeSmallFloat(Ints codes) {
  constexpr const Format& kFrom = kFormat<kType>;
  constexpr float kSmallestNormal = PowerOfTwo(1 - kFrom.bias);
  const Ints magnitude = hn::And(codes, Splat(kFrom.sign_bit - 1));
  const Floats normal = AsFloats(hn::Add(hn::ShiftLeft<23 - kFrom.mantissa_bits>(magnitude),
                                         Splat(uint64_t{127 - kFrom.bias} << 23U)));
  // Read as if normal, a subnormal comes out halfway between its value and the smallest normal.
  Floats x = hn::Min(normal, hn::Sub(hn::Add(normal, normal), hn::Set(kF32, kSmallestNormal)));
  if constexpr (kFrom.has_nan()) {
    const auto special = hn::RebindMask(kF32, hn::Gt(magnitude, Splat(kFrom.max_code)));
    x = hn::IfThenElse(special, hn::Or(normal, hn::Set(kF32, kInfinity)), x);
  }
  return hn::CopySignToAbs(x, AsFloats(hn::ShiftLeft<32 - kFrom.bits>(codes)));
}

// Exact, except that int32 is rounded half to even.
template <DataType kType>
HWY_INLINE Floats LoadFloats(const uint8_t* data) {
  constexpr const Format& kFrom = kFormat<kType>;
  constexpr int kSpare = 32 - kFrom.bits;
  if constexpr (kType == DataType::kFloat16 && kHardwareFloat16) {
    const hn::Rebind<hwy::float16_t, FloatTag> tag;
    return hn::PromoteTo(
        kF32, hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, decltype(tag)>(), data)));
  } else if constexpr (kType == DataType::kFloat8E5m2 &&
                       kHardwareFloat16) {  // A float16's top byte.
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), data);
    const auto halves = hn::ShiftLeft<8>(hn::PromoteTo(hn::Rebind<uint16_t, FloatTag>(), bytes));
    return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), halves));
  } else {
    const Ints codes = LoadCodes<kFrom.bits>(data);
    if constexpr (kType == DataType::kFloat32 || kType == DataType::kBfloat16) {
      return AsFloats(hn::ShiftLeft<kSpare>(codes));
    } else if constexpr (kFrom.is_float()) {
      return DecodeSmallFloat<kType>(codes);
    } else if constexpr (kFrom.sign_bit != 0) {
      return hn::ConvertTo(kF32, hn::ShiftRight<kSpare>(hn::ShiftLeft<kSpare>(codes)));
    } else {
      return hn::ConvertTo(kF32, codes);
    }
  }
}

// int32 values that float32 holds exactly and that round to the same bfloat16 as the originals:
// a large value's low byte is folded into one sticky bit.
HWY_INLINE Floats LoadInt32ForBfloat16(const uint8_t* data) {
  const Ints value = LoadCodes<32>(data);
  const Ints sticky = hn::Add(hn::And(value, Splat(0xFF)), Splat(0xFF));
  const Ints folded = hn::AndNot(Splat(0xFF), hn::Or(value, sticky));
  const Floats direct = hn::ConvertTo(kF32, value);
  return hn::IfThenElse(hn::Lt(hn::Abs(direct), hn::Set(kF32, 0x1p24F)), direct,
                        hn::ConvertTo(kF32, folded));
}

template <Rounding kRounding>
HWY_INLINE Floats RoundToInteger(Floats x) {
  const Floats half = hn::Set(kF32, 0.5F);
  if constexpr (kRounding == Rounding::kTowardZero) {
    return hn::Trunc(x);
  } else if constexpr (kRounding == Rounding::kHalfEven) {
    return hn::Round(x);
  } else if constexpr (kRounding == Rounding::kAddHalfFloor) {
    return hn::Floor(hn::Add(x, half));
  } else {
    static_assert(kRounding == Rounding::kHalfUp);
    const Floats floor = hn::Floor(x);
    return hn::MaskedAddOr(floor, hn::Ge(hn::Sub(x, floor), half), floor, hn::Set(kF32, 1.0F));
  }
}

// `whole` holds integers or infinities.
template <DataType kType>
HWY_INLINE Ints Saturate(Floats whole, LaneTally& tally) {
  constexpr const Format& kTo = kFormat<kType>;
  if constexpr (kType == DataType::kInt32) {
    const Floats limit = hn::Set(kF32, 0x1p31F);
    Count(hn::Or(hn::Ge(whole, limit), hn::Lt(whole, hn::Neg(limit))), tally.overflow);
    return hn::ConvertTo(kI32, whole);
  } else {
    const Floats clamped = hn::Clamp(whole, hn::Set(kF32, -static_cast<float>(kTo.sign_bit)),
                                     hn::Set(kF32, static_cast<float>(kTo.max_code)));
    Count(hn::Ne(clamped, whole), tally.overflow);
    return hn::ConvertInRangeTo(kI32, clamped);
  }
}

// Half to even, for a float with fewer exponent bits than float32. `x` holds no NaN.
template <DataType kType>
HWY_INLINE Ints EncodeSmallFloat(Floats x) {
  constexpr const Format& kTo = kFormat<kType>;
  constexpr int kDropped = 23 - kTo.mantissa_bits;
  constexpr float kCeiling = kTo.bits > 8 ? PowerOfTwo(kTo.max_exponent() + 1) : MaxValue(kTo);
  constexpr float kSmallestNormal = PowerOfTwo(1 - kTo.bias);
  const Floats magnitude = hn::Min(hn::Abs(x), hn::Set(kF32, kCeiling));
  const Floats smallest_normal = hn::Set(kF32, kSmallestNormal);
  const Ints binade =
      BitsOf(hn::Max(hn::And(magnitude, hn::Set(kF32, kInfinity)), smallest_normal));
  // Adding a number whose last place is the target's makes the float unit do the rounding.
  const Ints anchor = hn::Add(binade, Splat(uint64_t{kDropped} << 23U));
  const Ints steps = hn::Sub(BitsOf(hn::Add(magnitude, AsFloats(anchor))), anchor);
  const Ints code =
      hn::Add(steps, hn::ShiftRight<kDropped>(hn::Sub(binade, BitsOf(smallest_normal))));
  return hn::OrAnd(code, hn::ShiftRight<32 - kTo.bits>(BitsOf(x)), Splat(kTo.sign_bit));
}

// Stores under the format's default overflow rule. `x` holds values of kSource, so a check that
// none of those can fail is left out. `zero_point` is for integer targets.
template <DataType kSource, DataType kType, Rounding kRounding, bool kHasZeroPoint = false>
HWY_INLINE void StoreFloats(Floats x, uint8_t* data, LaneTally& tally,
                            Floats zero_point = hn::Zero(kF32)) {
  constexpr const Format& kFrom = kFormat<kSource>;
  constexpr const Format& kTo = kFormat<kType>;
  const auto nan = kFrom.has_nan() ? hn::IsNaN(x) : hn::MaskFalse(kF32);
  if constexpr (kFrom.has_nan()) Count(nan, tally.nan);
  if constexpr (kTo.is_integer()) {
    Floats whole = RoundToInteger<kRounding>(hn::IfThenZeroElse(nan, x));
    if constexpr (kHasZeroPoint) whole = hn::Add(whole, zero_point);
    StoreCodes<kTo.bits>(Saturate<kType>(whole, tally), data);
  } else {
    if constexpr (MaxValue(kFrom) > MaxValue(kTo) || (kFrom.has_infinity && kTo.bits <= 8)) {
      constexpr float kLast = LastBeforeOverflow(kTo);
      auto overflow = hn::Gt(hn::Abs(x), hn::Set(kF32, kLast));
      if constexpr (kTo.bits > 8)
        overflow = hn::And(overflow, hn::Lt(hn::Abs(x), hn::Set(kF32, kInfinity)));
      Count(overflow, tally.overflow);
    }
    // This NaN narrows to the one that bfloat16 and float16 must write.
    const Floats quiet =
        kFrom.has_nan()
            ? hn::IfThenElse(nan, AsFloats(Splat(kFormat<DataType::kFloat32>.nan_code)), x)
            : x;
    if constexpr (kType == DataType::kFloat32) {
      StoreCodes<32>(BitsOf(quiet), data);
    } else if constexpr (kType == DataType::kBfloat16 && kFrom.bits <= 8) {  // Exact.
      StoreCodes<16>(hn::ShiftRight<16>(BitsOf(quiet)), data);
    } else if constexpr (kType == DataType::kBfloat16) {
      const Ints odd = hn::And(hn::ShiftRight<16>(BitsOf(quiet)), Splat(1));
      StoreCodes<16>(hn::ShiftRight<16>(hn::Add(BitsOf(quiet), hn::Add(odd, Splat(0x7FFF)))), data);
    } else if constexpr (kType == DataType::kFloat16 && kHardwareFloat16) {
      const hn::Rebind<hwy::float16_t, FloatTag> tag;
      const hn::Repartition<uint8_t, decltype(tag)> bytes;
      hn::StoreU(hn::BitCast(bytes, hn::DemoteTo(tag, quiet)), bytes, data);
    } else {
      StoreCodes<kTo.bits>(hn::IfThenElse(hn::RebindMask(kI32, nan), Splat(kTo.nan_code),
                                          EncodeSmallFloat<kType>(x)),
                           data);
    }
  }
}

}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
