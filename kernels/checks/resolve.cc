#include "narrowcast/kernels/checks/resolve.h"

#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {

absl::StatusOr<Cast> Resolve(Cast cast) {
  const auto unknown = [](std::string_view what, auto value) {
    return Invalid(what, " ", static_cast<int>(value), " is unknown");
  };
  if (!IsValid(cast.from)) return unknown("input data type", cast.from);
  if (!IsValid(cast.to)) return unknown("output data type", cast.to);
  Modes& modes = cast.modes;
  for (const internal::ModeOption& option : internal::ModeOptions()) {
    const int number = option.get(modes);
    if (number > std::ssize(option.values.names)) return unknown(option.key, number);
  }
  constexpr int64_t kMaxFirstIndex = int64_t{1} << 62;
  if (cast.first_index < 0 || cast.first_index > kMaxFirstIndex) {
    return Invalid("first_index is ", cast.first_index, ", but must be from 0 to 2^62");
  }

  const Format& to = FormatOf(cast.to);
  if (modes.rounding == Rounding::kAddHalfFloor &&
      (cast.from != DataType::kFloat32 || !to.is_integer())) {
    return Invalid("rounding add-half-floor is for float32 to an integer only, not ",
                   Name(cast.from), " to ", to.name, "; use half-up");
  }
  if (modes.overflow == Overflow::kWrap && !to.is_integer()) {
    return Invalid("overflow wrap keeps the low bits of an integer, but the output is ", to.name,
                   "; use saturate or error");
  }
  if (modes.overflow == Overflow::kNonfinite && !to.has_nan()) {
    return Invalid("overflow nonfinite needs an infinity or a NaN, but ", to.name,
                   " has neither; use saturate or error");
  }
  if (modes.rounding == Rounding::kDefault) {
    modes.rounding = to.is_integer() ? Rounding::kTowardZero : Rounding::kHalfEven;
  }
  if (modes.overflow == Overflow::kDefault) modes.overflow = DefaultOverflow(to);
  return cast;
}

}  // namespace narrowcast
