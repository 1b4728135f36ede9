// The definition of a cast, for host and device: decode exactly, round once, apply the overflow
// rule. It uses integer arithmetic, and every tuned kernel is tested against it.
#pragma once

#include <cstdint>
#include <cstring>

#include "narrowcast/kernels/cast.h"
#include "narrowcast/kernels/host_device.h"
#include "narrowcast/kernels/rules/exact.h"
#include "narrowcast/kernels/rules/rounding.h"

namespace narrowcast::internal {

// Counts for a bounded run of elements.
struct Tally {
  uint32_t overflow = 0;
  uint32_t nan = 0;

  constexpr Counts ToCounts() const { return {.overflow = overflow, .nan = nan}; }
};

// The rule that decides the bits written. Under kError they matter only when nothing overflows,
// and then an infinity must have stayed one.
constexpr Overflow WrittenAs(const Format& to, Overflow overflow) {
  if (overflow != Overflow::kError) return overflow;
  return to.has_infinity ? Overflow::kNonfinite : Overflow::kSaturate;
}

constexpr bool FlushesInputs(Subnormals subnormals) {
  return subnormals == Subnormals::kFlushInputs || subnormals == Subnormals::kFlush;
}
constexpr bool FlushesOutputs(Subnormals subnormals) {
  return subnormals == Subnormals::kFlushOutputs || subnormals == Subnormals::kFlush;
}

// The code itself, unless it is a subnormal float's.
NARROWCAST_HOST_DEVICE uint64_t Flushed(const Format& format, uint64_t code) {
  const uint64_t magnitude = code & ~format.sign_bit;
  if (format.kind != FormatKind::kFloat || magnitude == 0) return code;
  if (magnitude >> format.mantissa_bits != 0) return code;
  return format.has_negative_zero ? code & format.sign_bit : 0;
}

template <typename To, typename From>
NARROWCAST_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

class CastRule {
 public:
  // The modes must be resolved, and the formats must outlive it.
  NARROWCAST_HOST_DEVICE CastRule(const Format& from, const Format& to, const Modes& modes)
      : from_(from),
        to_(to),
        table_(TableOf(modes.rounding)),
        overflow_(WrittenAs(to, modes.overflow)),
        add_half_(modes.rounding == Rounding::kAddHalfFloor),
        flushes_inputs_(FlushesInputs(modes.subnormals)),
        least_kept_(FlushesOutputs(modes.subnormals) ? uint64_t{1} << to.mantissa_bits : 1) {}

  NARROWCAST_HOST_DEVICE const Format& from() const { return from_; }
  NARROWCAST_HOST_DEVICE const Format& to() const { return to_; }

  // For a cast that is not stochastic. It changes nothing, but lets the compiler drop that code.
  NARROWCAST_HOST_DEVICE void RuleOutChance() { table_ &= ~kByChance; }

  // `random` is the element's word, for stochastic rounding.
  NARROWCAST_HOST_DEVICE uint64_t Apply(uint64_t code, Tally& tally, uint32_t random = 0) const {
    if (flushes_inputs_) code = Flushed(from_, code);
    if (add_half_) code = BitCast<uint32_t>(BitCast<float>(static_cast<uint32_t>(code)) + 0.5F);
    return Encode(Decode(from_, code), tally, random);
  }

  NARROWCAST_HOST_DEVICE uint64_t Encode(const Exact& value, Tally& tally,
                                         uint32_t random = 0) const {
    if (value.nan) {
      ++tally.nan;
      return to_.kind == FormatKind::kBool ? 1 : to_.nan_code;
    }
    if (to_.kind == FormatKind::kFloat) return EncodeFloat(value, tally, random);
    if (to_.kind == FormatKind::kInteger) return EncodeInteger(value, 0, tally, random);
    if (to_.kind == FormatKind::kBool) return value.magnitude != 0 ? 1 : 0;
    return EncodePowerOfTwo(value, tally, random);
  }

  // Rounds a value that is not NaN, adds `offset`, and only then looks at the range. An offset is
  // for targets of 32 bits or fewer.
  NARROWCAST_HOST_DEVICE uint64_t EncodeInteger(const Exact& value, int32_t offset, Tally& tally,
                                                uint32_t random) const {
    uint64_t magnitude = 0;  // Its low 64 bits.
    bool huge = value.infinite;
    if (value.exponent < 0) {
      magnitude = RoundShifted(table_, value.negative, value.magnitude, -value.exponent, random);
    } else if (value.exponent < 64) {
      magnitude = value.magnitude << value.exponent;
      huge |= (magnitude >> value.exponent) != value.magnitude;
    } else {
      huge = true;
    }
    if (value.infinite) magnitude = 0;

    const auto shift = static_cast<uint64_t>(int64_t{offset});
    const uint64_t limit = value.negative ? to_.sign_bit + shift : to_.max_code - shift;
    if (huge || magnitude > limit) {
      ++tally.overflow;
      if (overflow_ != Overflow::kWrap) magnitude = limit;
      if (overflow_ == Overflow::kWrap && value.infinite) return 0;
    }
    return ((value.negative ? 0 - magnitude : magnitude) + shift) & (to_.sign_bit | to_.max_code);
  }

 private:
  NARROWCAST_HOST_DEVICE uint64_t EncodeFloat(const Exact& value, Tally& tally,
                                              uint32_t random) const {
    const uint64_t sign = value.negative ? to_.sign_bit : 0;
    uint64_t code = 0;
    if (value.magnitude != 0) {
      const int zeros = LeadingZeros(value.magnitude);
      // How many binades the value lies above the smallest normal one; negative for a subnormal.
      const int binade = value.exponent + 63 - zeros + to_.bias - 1;
      const int shift = 63 - to_.mantissa_bits - (binade < 0 ? binade : 0);
      // The implicit bit, and any carry from rounding, add themselves to the exponent field.
      code = (static_cast<uint64_t>(binade < 0 ? 0 : binade) << to_.mantissa_bits) +
             RoundShifted(table_, value.negative, value.magnitude << zeros, shift, random);
    }
    if (code < least_kept_ && !value.infinite) return to_.has_negative_zero ? sign : 0;
    if (code <= to_.max_code && !value.infinite) return sign | code;
    const bool nonfinite =
        overflow_ == Overflow::kNonfinite && (value.infinite || RoundsAway(table_, value.negative));
    if (!(value.infinite && nonfinite && to_.has_infinity)) ++tally.overflow;
    if (!nonfinite) return sign | to_.max_code;
    return to_.has_infinity ? sign | (to_.max_code + 1) : to_.nan_code;
  }

  // Zero and the negative numbers lie below this format's range.
  NARROWCAST_HOST_DEVICE uint64_t EncodePowerOfTwo(const Exact& value, Tally& tally,
                                                   uint32_t random) const {
    const int max_code = static_cast<int>(to_.max_code);
    int code = -1;
    if (value.magnitude != 0 && !value.negative) {
      const int zeros = LeadingZeros(value.magnitude);
      const auto one_or_two =
          static_cast<int>(RoundShifted(table_, false, value.magnitude << zeros, 63, random));
      code = value.infinite ? max_code + 1 : value.exponent + 62 - zeros + one_or_two + to_.bias;
    }
    if (code >= 0 && code <= max_code) return static_cast<uint64_t>(code);
    ++tally.overflow;
    if (overflow_ == Overflow::kNonfinite) return to_.nan_code;
    return code < 0 ? 0 : to_.max_code;
  }

  const Format& from_;
  const Format& to_;
  RoundingTable table_;
  Overflow overflow_;
  bool add_half_;
  bool flushes_inputs_;
  uint64_t least_kept_;  // A float whose magnitude has a lower code is written as zero.
};

}  // namespace narrowcast::internal
