// The definition of quantizing and dequantizing one element, for host and device.
#pragma once

#include "narrowcast/kernels/rules/cast_rule.h"
#include "narrowcast/kernels/rules/random_words.h"
#include "narrowcast/kernels/rules/scale_rule.h"

namespace narrowcast::internal {

// Exact, for every format that a scaled cast reads.
NARROWCAST_HOST_DEVICE float ToFloat(const Format& format, uint64_t code) {
  const auto bits = static_cast<uint32_t>(code);
  if (format.type == DataType::kFloat32) return BitCast<float>(bits);
  if (format.type == DataType::kBfloat16) return BitCast<float>(bits << 16U);
  const Exact value = Decode(format, code);
  if (value.nan) return BitCast<float>(kMagnitudeBits);
  const auto unit = BitCast<float>(static_cast<uint32_t>(value.exponent + 127) << 23U);
  const float magnitude = value.infinite
                              ? BitCast<float>(kInfinityBits)
                              : static_cast<float>(static_cast<uint32_t>(value.magnitude)) * unit;
  return value.negative ? -magnitude : magnitude;
}

class ScaledRule {
 public:
  // The formats must outlive the rule. The cast must be resolved.
  NARROWCAST_HOST_DEVICE ScaledRule(const Format& from, const Format& float32, const Format& to,
                                    const Cast& cast)
      : narrow_(float32, to, cast.modes),
        flushed_below_(FlushesInputs(cast.modes.subnormals) && from.kind == FormatKind::kFloat
                           ? static_cast<uint32_t>(128 - from.bias) << 23U
                           : 0),
        flushed_keeps_(from.has_negative_zero ? ~kMagnitudeBits : 0),
        quantizes_(IsWideFloat(cast.from)),
        add_half_(cast.modes.rounding == Rounding::kAddHalfFloor) {}

  NARROWCAST_HOST_DEVICE uint64_t Apply(float value, const BlockScale& block, Tally& tally,
                                        uint32_t random) const {
    const uint32_t magnitude = BitCast<uint32_t>(value) & kMagnitudeBits;
    if (magnitude < flushed_below_)
      value = BitCast<float>(BitCast<uint32_t>(value) & flushed_keeps_);
    float scaled = quantizes_ ? value / block.scale
                              : (value - static_cast<float>(block.zero_point)) * block.scale;
    if (add_half_) scaled += 0.5F;
    Exact exact = DecodeFloat(narrow_.from(), BitCast<uint32_t>(scaled));
    if (quantizes_ && exact.nan) {
      // A NaN scale spreads over its block, but the counts are of inputs.
      tally.nan += magnitude > kInfinityBits ? 1 : 0;
      tally.overflow += magnitude == kInfinityBits ? 1 : 0;
      if (!narrow_.to().is_integer()) return narrow_.to().nan_code;
      exact = {};
    }
    if (narrow_.to().is_integer())
      return narrow_.EncodeInteger(exact, block.zero_point, tally, random);

    const uint32_t overflows = tally.overflow;
    const uint64_t code = narrow_.Encode(exact, tally, random);
    // An infinity that the scaling itself made is an overflow, however it is written.
    if (exact.infinite && magnitude < kInfinityBits) tally.overflow = overflows + 1;
    return code;
  }

 private:
  CastRule narrow_;
  uint32_t flushed_below_;  // These two are bits of a float32.
  uint32_t flushed_keeps_;
  bool quantizes_;
  bool add_half_;
};

}  // namespace narrowcast::internal
