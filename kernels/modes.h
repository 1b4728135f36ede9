// How a conversion rounds, and what it does at the ends of the range. docs/numerics.md states the
// rules.
#pragma once

#include <cstdint>

namespace narrowcast {

// The values are those of narrowcast.v1.Rounding.
enum class Rounding : uint8_t {
  kDefault,  // kTowardZero for a plain cast to an integer, otherwise kHalfEven.
  kHalfEven,
  kHalfOdd,
  kHalfAway,
  kHalfTowardZero,
  kHalfUp,
  kHalfDown,
  kTowardZero,
  kAwayFromZero,
  kFloor,
  kCeil,
  kAddHalfFloor,  // floorf(x + 0.5f), evaluated in float32.
  kOdd,           // An inexact value goes to its neighbour with an odd last bit.
  kStochastic,    // Away from zero, with a chance that grows with the distance. It needs a seed.
};

// The values are those of narrowcast.v1.Overflow.
enum class Overflow : uint8_t {
  kDefault,  // kNonfinite for floats wider than 8 bits, otherwise kSaturate.
  kSaturate,
  kWrap,
  kNonfinite,
  kError,
};

// Which subnormal floats become a zero of their sign. The values are those of
// narrowcast.v1.Subnormals.
enum class Subnormals : uint8_t {
  kDefault,  // kKeep.
  kKeep,
  kFlushInputs,
  kFlushOutputs,  // Those that are subnormal once rounded.
  kFlush,         // Both.
};

// Every front end fills in one of these, and it reaches the kernels whole. Each member has a row in
// ModeOptions(), and a field of its name in narrowcast.v1.ConvertRequest.
struct Modes {
  Rounding rounding = Rounding::kDefault;
  Overflow overflow = Overflow::kDefault;
  Subnormals subnormals = Subnormals::kDefault;

  // Whether it asks for nothing besides its rounding and its overflow rule. The tuned kernels and
  // the search take no other.
  constexpr bool plain() const { return subnormals <= Subnormals::kKeep; }

  friend constexpr bool operator==(const Modes&, const Modes&) = default;
};

}  // namespace narrowcast
