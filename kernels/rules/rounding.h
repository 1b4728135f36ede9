// Rounding, for host and device. A mode is a truth table, so one branch-free function serves all.
#pragma once

#include <cstdint>

#include "narrowcast/kernels/cast.h"
#include "narrowcast/kernels/host_device.h"

namespace narrowcast::internal {

// Says whether to step away from zero. It is indexed by four bits: from the top, whether the value
// is negative, whether the part kept is odd, the first bit dropped, and whether any later one is
// set.
using RoundingTable = uint32_t;
// With this bit set, a random word decides instead.
inline constexpr RoundingTable kByChance = 0x10000;

constexpr RoundingTable TableOf(Rounding rounding) {
  constexpr RoundingTable kNegative = 0xFF00, kOdd = 0xF0F0, kHalf = 0xCCCC, kRest = 0xAAAA;
  constexpr RoundingTable kInexact = kHalf | kRest;
  switch (rounding) {
    case Rounding::kHalfEven:
      return kHalf & (kRest | kOdd);
    case Rounding::kHalfOdd:
      return kHalf & (kRest | ~kOdd);
    case Rounding::kHalfAway:
      return kHalf;
    case Rounding::kHalfTowardZero:
      return kHalf & kRest;
    case Rounding::kHalfUp:
      return kHalf & (kRest | ~kNegative);
    case Rounding::kHalfDown:
      return kHalf & (kRest | kNegative);
    case Rounding::kAwayFromZero:
      return kInexact;
    case Rounding::kFloor:
    case Rounding::kAddHalfFloor:
      return kInexact & kNegative;
    case Rounding::kCeil:
      return kInexact & ~kNegative;
    case Rounding::kOdd:
      return kInexact & ~kOdd;
    case Rounding::kStochastic:
      return kInexact | kByChance;
    default:
      return 0;
  }
}

// Whether the mode can move a value of this sign from an odd number away from zero. IEEE 754
// overflows to infinity just when it can, since its largest finite values are odd.
NARROWCAST_HOST_DEVICE bool RoundsAway(RoundingTable table, bool negative) {
  return ((table >> (negative ? 15 : 7)) & 1) != 0;
}

// magnitude / 2^shift, rounded to an integer, for any shift of 1 or more.
NARROWCAST_HOST_DEVICE uint64_t RoundShifted(RoundingTable table, bool negative, uint64_t magnitude,
                                             int shift, uint32_t random) {
  if ((table & kByChance) != 0) {
    const auto shifted = [magnitude](int by) { return by < 64 ? magnitude >> by : 0; };
    const auto fraction =
        static_cast<uint32_t>(shift < 32 ? magnitude << (32 - shift) : shifted(shift - 32));
    return shifted(shift) + (fraction > ~random ? 1 : 0);
  }
  const int below_half = shift > 64 ? 63 : shift - 1;
  const uint64_t halves = shift > 64 ? 0 : magnitude >> below_half;
  const bool rest = (halves << below_half) != magnitude;
  const uint32_t index =
      (negative ? 8U : 0U) | (static_cast<uint32_t>(halves) & 3U) << 1U | (rest ? 1U : 0U);
  return (halves >> 1U) + ((table >> index) & 1U);
}

}  // namespace narrowcast::internal
