// The ways in which a device may convert one type to another: Narrowcast's own modes, and the
// faults that are common in hardware and libraries.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "narrowcast/kernels/cast.h"

namespace narrowcast::reference {

struct Pair {
  DataType from{};
  DataType to{};
};

struct Rule {
  // What becomes of a value out of range. The first three are as in Overflow.
  enum class Range : uint8_t {
    kSaturate,
    kWrap,
    kNonfinite,
    kSaturateFinite,  // Only an infinity stays one, or becomes NaN.
    // To a 32-bit or 64-bit integer first, and then its low bits. That integer saturates, as on
    // GPUs and Arm, or gets its lowest value, as on x86.
    kWrapSaturatedInt32,
    kWrapSaturatedInt64,
    kWrapLowestInt32,
    kWrapLowestInt64,
  };
  // kUsual is NaN where the target has one, and otherwise 0.
  enum class Nan : uint8_t { kUsual, kZero, kEitherZero, kLowest, kHighest };
  // When an output that is to be flushed counts as subnormal.
  enum class Tiny : uint8_t {
    kAsRounded,
    kBeforeRounding,  // As on Arm.
    kUnbounded,       // After rounding to the full precision of a normal number, as on x86.
  };

  // How many of its parts Narrowcast does not offer.
  int faults() const;
  // Each part's name and value.
  std::array<std::pair<std::string_view, std::string_view>, 6> Describe(const Pair& pair) const;

  Rounding rounding{};
  Range range{};
  Subnormals subnormals{};
  Nan nan{};
  Tiny tiny{};
  DataType via{};  // If it is set, the input is first rounded to it, half to even.
};

// All that have a meaning for the pair, those with the fewest faults first.
std::vector<Rule> RulesFor(const Pair& pair);

// The output's code, as Canonical gives it.
uint64_t Apply(const Pair& pair, const Rule& rule, uint64_t input);

// Whether the rule can give `output`, which Canonical has given.
bool Explains(const Pair& pair, const Rule& rule, uint64_t input, uint64_t output);

// Devices differ in the bits of their NaNs, so all are taken for one.
uint64_t Canonical(DataType type, uint64_t code);

}  // namespace narrowcast::reference
