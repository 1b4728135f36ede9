// The definition of each scale rule, for host and device.
#pragma once

#include <cmath>
#include <cstdint>

#include "narrowcast/kernels/hot_pairs.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::internal {

inline constexpr uint32_t kInfinityBits = 0x7F800000;
inline constexpr uint32_t kMagnitudeBits = 0x7FFFFFFF;
inline constexpr uint32_t kMantissaBits = 0x007FFFFF;

// Within these, no step of kNvfp4 gives zero or an infinity.
inline constexpr float kMinGlobalScale = 0x1p-140F;
inline constexpr float kMaxGlobalScale = 0x1p119F;

// How far a block reaches on each side of zero, as the bits of float32 magnitudes. They order as
// integers, so merging ranges is exact in any order.
struct Range {
  uint32_t below = 0;
  uint32_t above = 0;

  constexpr uint32_t largest() const { return below > above ? below : above; }
  constexpr void Merge(const Range& other) {
    if (other.below > below) below = other.below;
    if (other.above > above) above = other.above;
  }
};

// Only the MX rules see infinities and NaN.
NARROWCAST_HOST_DEVICE Range RangeOf(float value, ScaleRule rule) {
  const auto bits = BitCast<uint32_t>(value);
  const uint32_t magnitude = bits & kMagnitudeBits;
  if (magnitude >= kInfinityBits && !IsMx(rule)) return {};
  return magnitude == bits ? Range{.above = magnitude} : Range{.below = magnitude};
}

NARROWCAST_HOST_DEVICE float GlobalScaleOf(const Range& tensor) {
  if (tensor.largest() == 0) return 1;
  return fmaxf(BitCast<float>(tensor.largest()) / (6.0F * 448.0F), kMinGlobalScale);
}

// Moves scales between float32 and their stored type. A GPU thread does this once for as
// few as 16 elements, so it has a quicker way than CastRule's.
class ScaleCodec {
 public:
  ScaleCodec() = default;
  explicit ScaleCodec(const Format& format)
      : bits_(format.bits),
        sign_(static_cast<uint32_t>(format.sign_bit)),
        dropped_(23 - format.mantissa_bits),
        power_of_two_(format.kind == FormatKind::kPowerOfTwo),
        up_(ldexpf(1, 127 - format.bias)),
        down_(ldexpf(1, format.bias - 127)),
        smallest_normal_(ldexpf(1, 1 - format.bias)),
        anchor_(ldexpf(smallest_normal_, dropped_)),
        least_(ldexpf(smallest_normal_, -format.mantissa_bits)),
        most_(Decode(static_cast<uint32_t>(format.max_code))) {}

  // A positive scale, half to even, and never zero or infinite.
  NARROWCAST_HOST_DEVICE uint32_t Encode(float scale) const {
    scale = scale < least_ ? least_ : scale > most_ ? most_ : scale;
    if (dropped_ == 0) return BitCast<uint32_t>(scale);
    // Adding a number whose last place is a subnormal's makes the float unit do the rounding.
    if (scale < smallest_normal_) scale = (scale + anchor_) - anchor_;
    const auto bits = BitCast<uint32_t>(scale * down_);
    return (bits + (1U << (dropped_ - 1)) - 1 + ((bits >> dropped_) & 1U)) >> dropped_;
  }

  NARROWCAST_HOST_DEVICE float Decode(uint32_t code) const {
    if (!power_of_two_) {
      return BitCast<float>((code & ~sign_) << dropped_ | (code & sign_) << (32 - bits_)) * up_;
    }
    // With this mantissa bit, the lowest exponent reads as 2^-127 and the highest as NaN.
    return BitCast<float>(code << 23U | (code == 0 || code == 0xFF ? 1U << 22U : 0U));
  }

  NARROWCAST_HOST_DEVICE uint32_t LoadCode(const void* scales, int64_t block) const {
    const auto* data = static_cast<const uint8_t*>(scales);
    return static_cast<uint32_t>(bits_ == 8    ? data[block]
                                 : bits_ == 16 ? LoadWord<uint16_t>(data, block)
                                               : LoadWord<uint32_t>(data, block));
  }

  NARROWCAST_HOST_DEVICE void Store(void* scales, int64_t block, uint32_t code) const {
    auto* data = static_cast<uint8_t*>(scales);
    if (bits_ == 8) return StoreWord<uint8_t>(data, block, code);
    if (bits_ == 16) return StoreWord<uint16_t>(data, block, code);
    StoreWord<uint32_t>(data, block, code);
  }

 private:
  int bits_ = 0;
  uint32_t sign_ = 0;
  int dropped_ = 0;
  bool power_of_two_ = false;
  float up_ = 0;
  float down_ = 0;
  float smallest_normal_ = 0;
  float anchor_ = 0;
  float least_ = 0;
  float most_ = 0;
};

// What a block's elements are divided or multiplied by, and shifted by.
struct BlockScale {
  float scale = 1;
  int32_t zero_point = 0;
};

struct ComputedScale {
  uint32_t code = 0;
  BlockScale block;
};

// The largest float32 that a cast to this wide float leaves finite.
constexpr float LargestFinite(DataType type) {
  constexpr float kOfFloat32 = MaxValue(FormatOf(DataType::kFloat32));
  constexpr float kOfBfloat16 = LastBeforeOverflow(FormatOf(DataType::kBfloat16));
  constexpr float kOfFloat16 = LastBeforeOverflow(FormatOf(DataType::kFloat16));
  if (type == DataType::kFloat32) return kOfFloat32;
  return type == DataType::kBfloat16 ? kOfBfloat16 : kOfFloat16;
}

// Computes, stores and loads the scales of one resolved ScaledCast.
//
// A computed scale is positive, and low enough that the block's reach, which is the largest
// magnitude that its codes can have less the zero point, dequantizes to a finite value of the
// input's type.
class ScaleRecipe {
 public:
  ScaleRecipe() = default;
  explicit ScaleRecipe(const ScaledCast& scaled)
      : rule_(scaled.rule), codec_(FormatOf(scaled.scale_type)) {
    if (rule_ == ScaleRule::kGiven) return;
    const Format& to = FormatOf(scaled.cast.to);
    highest_ = MaxValue(to);
    if (rule_ == ScaleRule::kFullRange) highest_ += 0.5F;
    lowest_ = -static_cast<float>(to.sign_bit);
    max_exponent_ = to.max_exponent();
    if (rule_ == ScaleRule::kMxEven) carry_ = 1U << (22 - to.mantissa_bits);
    if (rule_ == ScaleRule::kMxRceil) carry_ = ~BitCast<uint32_t>(highest_) & kMantissaBits;
    largest_finite_ = LargestFinite(scaled.cast.from);
    reach_ = MaxValue(to);
    if (to.is_integer() && to.sign_bit != 0 && MayUseLowestInteger(scaled.cast)) reach_ = -lowest_;
    ceiling_ = Fitted(Decoded(codec_.Encode(INFINITY), 1), reach_, 1);
  }

  NARROWCAST_HOST_DEVICE ScaleRule rule() const { return rule_; }
  NARROWCAST_HOST_DEVICE const ScaleCodec& codec() const { return codec_; }
  NARROWCAST_HOST_DEVICE float largest_finite() const { return largest_finite_; }

  NARROWCAST_HOST_DEVICE const ComputedScale& unscaled_ceiling() const { return ceiling_; }

  // `global` is 1 if there is no global scale.
  NARROWCAST_HOST_DEVICE ComputedScale Compute(const Range& range, float global) const {
    return rule_ == ScaleRule::kMinmax ? ComputeMinmax(range)
                                       : ComputeSymmetric(range.largest(), global, Ceiling(global));
  }

  // The largest scale that a symmetric rule may store, before `global` multiplies it. A thread
  // finds it once, and then pays one instruction for each block.
  NARROWCAST_HOST_DEVICE ComputedScale Ceiling(float global) const {
    const ComputedScale scaled{ceiling_.code, {ceiling_.block.scale * global}};
    if (!Overflows(scaled, reach_)) [[likely]]
      return ceiling_;
    return Decoded(Fitted(scaled, reach_, global).code, 1);
  }

  NARROWCAST_HOST_DEVICE ComputedScale ComputeSymmetric(uint32_t amax, float global,
                                                        const ComputedScale& ceiling) const {
    if (IsMx(rule_)) return Decoded(MxCode(amax, ceiling), global);
    const bool unit = amax == 0 && rule_ != ScaleRule::kNvfp4;
    const float scale = fminf(BitCast<float>(amax) / (highest_ * global), ceiling.block.scale);
    return Decoded(codec_.Encode(unit ? 1 : scale), global);
  }

  NARROWCAST_HOST_DEVICE uint32_t MxCode(uint32_t amax, const ComputedScale& ceiling) const {
    if (amax > kInfinityBits) return 0xFF;
    if (amax == kInfinityBits && rule_ == ScaleRule::kMxRceil) return 0xFE;
    const int exponent = static_cast<int>((amax + carry_) >> 23U) - max_exponent_;
    const uint32_t code = exponent < 0 ? 0 : static_cast<uint32_t>(exponent);
    return amax < kInfinityBits && code > ceiling.code ? ceiling.code : code;
  }

  NARROWCAST_HOST_DEVICE ComputedScale Decoded(uint32_t code, float global) const {
    return {.code = code, .block = {.scale = codec_.Decode(code) * global}};
  }

  // With the largest scale, up to its own, under which `reach` dequantizes to a finite value.
  NARROWCAST_HOST_DEVICE ComputedScale Fitted(ComputedScale computed, float reach,
                                              float global) const {
    if (!Overflows(computed, reach)) [[likely]]
      return computed;
    // The answer is at most two codes under this one.
    uint32_t code = codec_.Encode(largest_finite_ / (reach * global)) + 1;
    if (code > computed.code) code = computed.code;
    while (code > 1 && Overflows(Decoded(code, global), reach)) --code;
    computed.code = code;
    computed.block.scale = Decoded(code, global).block.scale;
    return computed;
  }

  NARROWCAST_HOST_DEVICE void Store(const Scales& scales, int64_t block,
                                    const ComputedScale& computed) const {
    codec_.Store(scales.scale, block, computed.code);
    if (rule_ == ScaleRule::kMinmax) scales.zero_point[block] = computed.block.zero_point;
  }

  NARROWCAST_HOST_DEVICE float LoadScale(const Scales& scales, int64_t block, float global) const {
    return codec_.Decode(codec_.LoadCode(scales.scale, block)) * global;
  }

  NARROWCAST_HOST_DEVICE BlockScale Load(const Scales& scales, int64_t block, float global) const {
    return {.scale = LoadScale(scales, block, global),
            .zero_point = scales.zero_point == nullptr ? 0 : scales.zero_point[block]};
  }

 private:
  NARROWCAST_HOST_DEVICE bool Overflows(const ComputedScale& computed, float reach) const {
    return computed.block.scale * reach > largest_finite_;
  }

  // Under kAbsmax, rounding to the nearest leaves that code unused, unless the scales are so coarse
  // that the input type's largest value lies half a step or more past the highest code.
  bool MayUseLowestInteger(const Cast& cast) const {
    if (rule_ != ScaleRule::kAbsmax || cast.modes.rounding > Rounding::kHalfDown) return true;
    const ComputedScale largest = Fitted(Decoded(codec_.Encode(INFINITY), 1), highest_, 1);
    return largest_finite_ / largest.block.scale >= highest_ + 0.5F;
  }

  NARROWCAST_HOST_DEVICE ComputedScale ComputeMinmax(const Range& range) const {
    const auto below = BitCast<float>(range.below);
    const auto above = BitCast<float>(range.above);
    const float steps = highest_ - lowest_;
    const float width = range.largest() == 0 ? 1 : above + below;
    const bool overflows = BitCast<uint32_t>(width) == kInfinityBits;
    const uint32_t code = codec_.Encode(overflows ? above / steps + below / steps : width / steps);
    const float scale = codec_.Decode(code);
    const float zero_point = rintf(fminf(lowest_ + below / scale, highest_));
    return Fitted({.code = code, .block = {scale, static_cast<int32_t>(zero_point)}},
                  fmaxf(zero_point - lowest_, highest_ - zero_point), 1);
  }

  ScaleRule rule_ = ScaleRule::kGiven;
  ScaleCodec codec_;
  float highest_ = 0;
  float lowest_ = 0;  // Of an integer target.
  float reach_ = 0;   // Under a rule with no zero points.
  float largest_finite_ = 0;
  ComputedScale ceiling_;  // With no global scale. NVFP4 alone has one, and its largest code fits.
  int max_exponent_ = 0;
  uint32_t carry_ = 0;  // Added to amax's bits, it moves the exponent up just when an MX rule does.
};

NARROWCAST_HOST_DEVICE float GlobalScaleOrOne(const Scales& scales) {
  return scales.global_scale == nullptr ? 1 : *scales.global_scale;
}

}  // namespace narrowcast::internal
