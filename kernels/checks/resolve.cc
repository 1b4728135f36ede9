#include "narrowcast/kernels/checks/resolve.h"

#include "absl/strings/str_cat.h"
#include "narrowcast/kernels/names.h"

namespace narrowcast {
namespace {

template <typename Enum>
absl::Status Unknown(std::string_view what, Enum value) {
  return absl::InvalidArgumentError(
      absl::StrCat(what, " ", static_cast<int>(value), " is unknown"));
}

}  // namespace

absl::StatusOr<Cast> Resolve(Cast cast) {
  if (!IsValid(cast.from)) return Unknown("input data type", cast.from);
  if (!IsValid(cast.to)) return Unknown("output data type", cast.to);
  if (cast.rounding > Rounding::kStochastic) return Unknown("rounding", cast.rounding);
  if (cast.overflow > Overflow::kError) return Unknown("overflow", cast.overflow);
  if (cast.subnormals > Subnormals::kFlush) return Unknown("subnormals", cast.subnormals);
  constexpr int64_t kMaxFirstIndex = int64_t{1} << 62;
  if (cast.first_index < 0 || cast.first_index > kMaxFirstIndex) {
    return absl::InvalidArgumentError(
        absl::StrCat("first_index is ", cast.first_index, ", but must be from 0 to 2^62"));
  }

  const Format& to = FormatOf(cast.to);
  if (cast.rounding == Rounding::kAddHalfFloor &&
      (cast.from != DataType::kFloat32 || !to.is_integer())) {
    return absl::InvalidArgumentError(
        absl::StrCat("rounding add-half-floor is for float32 to an integer only, not ",
                     Name(cast.from), " to ", to.name, "; use half-up"));
  }
  if (cast.overflow == Overflow::kWrap && !to.is_integer()) {
    return absl::InvalidArgumentError(
        absl::StrCat("overflow wrap keeps the low bits of an integer, but the output is ", to.name,
                     "; use saturate or error"));
  }
  if (cast.overflow == Overflow::kNonfinite && !to.has_nan()) {
    return absl::InvalidArgumentError(
        absl::StrCat("overflow nonfinite needs an infinity or a NaN, but ", to.name,
                     " has neither; use saturate or error"));
  }
  if (cast.rounding == Rounding::kDefault) {
    cast.rounding = to.is_integer() ? Rounding::kTowardZero : Rounding::kHalfEven;
  }
  if (cast.overflow == Overflow::kDefault) cast.overflow = DefaultOverflow(to);
  return cast;
}

}  // namespace narrowcast
