// Which casts have tuned kernels. The CPU and CUDA paths both instantiate theirs from this list.
#pragma once

#include "narrowcast/kernels/cast.h"
#include "narrowcast/kernels/rules/cast_rule.h"

namespace narrowcast::internal {

template <DataType... kTypes>
struct TypeList {};

// A hot pair joins a wide float to another, or to or from a narrow type.
using WideFloats = TypeList<DataType::kFloat32, DataType::kBfloat16, DataType::kFloat16>;
using HotTypes =
    TypeList<DataType::kFloat32, DataType::kBfloat16, DataType::kFloat16, DataType::kInt8,
             DataType::kUint8, DataType::kInt32, DataType::kFloat8E4m3fn, DataType::kFloat8E5m2,
             DataType::kInt4, DataType::kFloat4E2m1fn>;

// Stochastic rounding is tuned from float32 to these.
using StochasticTargets = TypeList<DataType::kBfloat16, DataType::kFloat8E4m3fn,
                                   DataType::kFloat8E5m2, DataType::kInt8, DataType::kFloat4E2m1fn>;

template <DataType... kTypes>
constexpr bool Contains(TypeList<kTypes...> /*list*/, DataType type) {
  return ((type == kTypes) || ...);
}

constexpr bool IsHotPair(DataType from, DataType to) {
  return from != to && Contains(HotTypes{}, from) && Contains(HotTypes{}, to) &&
         (Contains(WideFloats{}, from) || Contains(WideFloats{}, to));
}

// Whether a resolved cast treats overflows and subnormals as every tuned kernel does.
constexpr bool HasDefaultRange(const Cast& cast) {
  const Format& to = FormatOf(cast.to);
  return WrittenAs(to, cast.modes.overflow) == DefaultOverflow(to) && cast.modes.plain();
}

// `cast` must be resolved.
constexpr bool IsTuned(const Cast& cast) {
  if (!IsHotPair(cast.from, cast.to) || !HasDefaultRange(cast)) return false;
  if (cast.modes.rounding == Rounding::kStochastic) {
    return cast.from == DataType::kFloat32 && Contains(StochasticTargets{}, cast.to);
  }
  const bool integer_mode = cast.modes.rounding == Rounding::kTowardZero ||
                            cast.modes.rounding == Rounding::kHalfUp ||
                            cast.modes.rounding == Rounding::kAddHalfFloor;
  return cast.modes.rounding == Rounding::kHalfEven ||
         (FormatOf(cast.to).is_integer() && integer_mode);
}

// Calls visit.operator()<type>() if the list holds `type`.
template <DataType... kTypes, typename Visit>
constexpr void VisitType(TypeList<kTypes...> /*list*/, DataType type, Visit visit) {
  ((type == kTypes ? visit.template operator()<kTypes>() : void()), ...);
}

// Calls visit.operator()<from, to>() if the lists hold them.
template <typename Sources, typename Targets, typename Visit>
constexpr void VisitPair(Sources sources, Targets targets, DataType from, DataType to,
                         Visit visit) {
  VisitType(sources, from, [&]<DataType kFrom>() {
    VisitType(targets, to, [&]<DataType kTo>() { visit.template operator()<kFrom, kTo>(); });
  });
}

template <typename Visit>
constexpr void VisitHotPair(DataType from, DataType to, Visit visit) {
  VisitPair(HotTypes{}, HotTypes{}, from, to, [&]<DataType kFrom, DataType kTo>() {
    if constexpr (IsHotPair(kFrom, kTo)) visit.template operator()<kFrom, kTo>();
  });
}

// A format's row as a constant that device code may read.
template <DataType kType>
inline constexpr Format kFormat = FormatOf(kType);

constexpr float PowerOfTwo(int exponent) {
  float value = 1;
  for (; exponent > 0; --exponent) value *= 2;
  for (; exponent < 0; ++exponent) value /= 2;
  return value;
}

// The largest finite value of a format no wider than float32, rounded to float32.
constexpr float MaxValue(const Format& format) {
  if (!format.is_float()) return static_cast<float>(format.max_code);
  const uint64_t binade = uint64_t{1} << format.mantissa_bits;
  return static_cast<float>(binade + format.max_code % binade) *
         PowerOfTwo(format.max_exponent() - format.mantissa_bits);
}

// The largest float32 that rounds, half to even, to a finite value of a narrower float.
constexpr float LastBeforeOverflow(const Format& format) {
  const float tie = MaxValue(format) + PowerOfTwo(format.max_exponent() - format.mantissa_bits - 1);
  return format.max_code % 2 == 0 ? tie : tie - PowerOfTwo(format.max_exponent() - 23);
}

}  // namespace narrowcast::internal
