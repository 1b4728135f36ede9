// Describes a cast: its two formats, how it rounds, and what it does out of range.
// docs/numerics.md states the rules.
#pragma once

#include <cstdint>

#include "narrowcast/kernels/formats.h"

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

struct Cast {
  DataType from{};
  DataType to{};
  Rounding rounding = Rounding::kDefault;
  Overflow overflow = Overflow::kDefault;
  Subnormals subnormals = Subnormals::kDefault;
  // An element's stochastic rounding depends on the seed and on its index in the whole tensor.
  uint64_t seed = 0;
  int64_t first_index = 0;  // If the input is a piece of a larger tensor, where it starts.

  // The same cast, for the elements from `offset` on.
  constexpr Cast Skipping(int64_t offset) const {
    Cast rest = *this;
    rest.first_index += offset;
    return rest;
  }

  friend constexpr bool operator==(const Cast&, const Cast&) = default;
};

struct Counts {
  uint64_t overflow = 0;  // Inputs that lay outside the target's finite range once rounded.
  uint64_t nan = 0;       // Inputs that were NaN.

  constexpr Counts& operator+=(const Counts& other) {
    overflow += other.overflow;
    nan += other.nan;
    return *this;
  }
  friend constexpr bool operator==(const Counts&, const Counts&) = default;
};

constexpr Overflow DefaultOverflow(const Format& to) {
  return to.is_float() && to.bits > 8 ? Overflow::kNonfinite : Overflow::kSaturate;
}

// Whether a cast that gave these counts has failed under Overflow::kError.
constexpr bool BreaksErrorRule(const Cast& cast, const Counts& counts) {
  return cast.overflow == Overflow::kError &&
         (counts.overflow > 0 || (counts.nan > 0 && !FormatOf(cast.to).has_nan()));
}

}  // namespace narrowcast
