// The exact value of a code in any format, for host and device.
#pragma once

#include <cstdint>

#include "narrowcast/kernels/formats.h"
#include "narrowcast/kernels/host_device.h"

namespace narrowcast::internal {

// magnitude * 2^exponent. It holds every value of every format, so decoding never rounds.
struct Exact {
  uint64_t magnitude = 0;
  int exponent = 0;
  bool negative = false;
  bool infinite = false;
  bool nan = false;
};

// `value` must not be 0.
NARROWCAST_HOST_DEVICE int LeadingZeros(uint64_t value) {
#ifdef __CUDA_ARCH__
  return __clzll(static_cast<long long>(value));
#else
  return __builtin_clzll(value);
#endif
}

NARROWCAST_HOST_DEVICE Exact DecodeFloat(const Format& format, uint64_t code) {
  const uint64_t unsigned_code = code & ~format.sign_bit;
  const int biased = static_cast<int>(unsigned_code >> format.mantissa_bits);
  // Taking away all but one of the exponent's steps leaves the implicit bit in its place.
  const int steps = biased > 0 ? biased - 1 : 0;
  const bool infinite = format.has_infinity && unsigned_code == format.max_code + 1;
  return {.magnitude = unsigned_code - (static_cast<uint64_t>(steps) << format.mantissa_bits),
          .exponent = steps + 1 - format.bias - format.mantissa_bits,
          .negative = unsigned_code != code,
          .infinite = infinite,
          .nan = format.has_negative_zero ? unsigned_code > format.max_code && !infinite
                                          : code == format.nan_code};
}

NARROWCAST_HOST_DEVICE Exact DecodeInteger(const Format& format, uint64_t code) {
  const bool negative = (code & format.sign_bit) != 0;
  return {.magnitude = negative ? 2 * format.sign_bit - code : code, .negative = negative};
}

NARROWCAST_HOST_DEVICE Exact Decode(const Format& format, uint64_t code) {
  if (format.kind == FormatKind::kFloat) return DecodeFloat(format, code);
  if (format.kind == FormatKind::kInteger) return DecodeInteger(format, code);
  if (format.kind == FormatKind::kBool) return {.magnitude = code != 0 ? 1U : 0U};
  return {.magnitude = 1,
          .exponent = static_cast<int>(code) - format.bias,
          .nan = code == format.nan_code};
}

}  // namespace narrowcast::internal
