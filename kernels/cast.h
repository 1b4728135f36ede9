// Describes a cast: its two formats and its modes.
#pragma once

#include <cstdint>

#include "narrowcast/kernels/formats.h"
#include "narrowcast/kernels/modes.h"

namespace narrowcast {

struct Cast {
  DataType from{};
  DataType to{};
  Modes modes;
  // An element's stochastic rounding depends on the seed and on its index in the whole tensor.
  uint64_t seed = 0;
  int64_t first_index = 0;  // If the input is a piece of a larger tensor, where it starts.
  // If it is set, a GPU's kernels read the seed there as they run, in place of `seed`. So each
  // replay of a CUDA graph can have a new one.
  const uint64_t* seed_on_gpu = nullptr;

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
  return cast.modes.overflow == Overflow::kError &&
         (counts.overflow > 0 || (counts.nan > 0 && !FormatOf(cast.to).has_nan()));
}

}  // namespace narrowcast
