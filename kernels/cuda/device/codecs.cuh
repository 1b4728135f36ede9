// Widens each hot format to float32 in registers, and narrows back with one rounding. Hardware
// conversions are used where the architecture has them; the fallbacks give the same bits.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "narrowcast/kernels/cuda/device/packed.cuh"
#include "narrowcast/kernels/hot_pairs.h"

namespace narrowcast::gpu::internal {

using namespace narrowcast::internal;

// Scalars, since device code cannot refer to a host constant of class type.
template <DataType kType>
struct Traits {
  static constexpr int kBits = kFormat<kType>.bits;
  static constexpr int kMantissaBits = kFormat<kType>.mantissa_bits;
  static constexpr int kBias = kFormat<kType>.bias;
  static constexpr bool kIsInteger = kFormat<kType>.is_integer();
  static constexpr uint32_t kSignBit = kFormat<kType>.sign_bit;
  static constexpr uint32_t kMaxCode = kFormat<kType>.max_code;
  static constexpr uint32_t kNanCode = kFormat<kType>.nan_code;
  static constexpr float kMaxValue = MaxValue(kFormat<kType>);
  static constexpr float kLastBeforeOverflow =
      kIsInteger || kBits == 32 ? kMaxValue : LastBeforeOverflow(kFormat<kType>);
};

template <DataType kType, int kCount>
using Vector = Packed<Traits<kType>::kBits, kCount>;

#if __CUDA_ARCH__ >= 890
inline constexpr bool kHardwareFloat8 = true;
#else
inline constexpr bool kHardwareFloat8 = false;
#endif

template <DataType kType>
inline constexpr __nv_fp8_interpretation_t kFloat8Kind =
    kType == DataType::kFloat8E4m3fn ? __NV_E4M3 : __NV_E5M2;

// `top` holds the code in its top bits. With the fields moved into float32's, a multiplication
// corrects the bias, for subnormals too.
template <DataType kType>
__device__ __forceinline__ float DecodeSmallFloat(uint32_t top) {
  using From = Traits<kType>;
  constexpr int kShift = 8 - (From::kBits - 1 - From::kMantissaBits);
  constexpr uint32_t kMagnitude = (From::kSignBit - 1) << (23 - From::kMantissaBits);
  constexpr float kRebias = PowerOfTwo(127 - From::kBias);
  const uint32_t bits = (static_cast<int32_t>(top) >> kShift) & (0x80000000 | kMagnitude);
  if (From::kNanCode != 0 && (bits & kMagnitude) == kMagnitude) return __uint_as_float(0x7FC00000);
  return __uint_as_float(bits) * kRebias;
}

// Exact, except that int32 is rounded half to even.
template <DataType kType, int kCount>
__device__ __forceinline__ void Widen(const Vector<kType, kCount>& packed, float (&x)[kCount]) {
  using From = Traits<kType>;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto half_of = [&](uint32_t pair) {
      return i % 2 == 0 ? __low2float(BitCast<__half2>(pair))
                        : __high2float(BitCast<__half2>(pair));
    };
    if constexpr (kType == DataType::kFloat32 || kType == DataType::kBfloat16) {
      x[i] = __uint_as_float(packed.AtTop(i) & (~0U << (32 - From::kBits)));
    } else if constexpr (kType == DataType::kFloat16) {
      x[i] = half_of(packed.words[i / 2]);
    } else if constexpr (kType == DataType::kFloat8E5m2) {  // The top byte of a float16.
      x[i] = half_of(__byte_perm(packed.words[i / 4], 0, i % 4 < 2 ? 0x1404 : 0x3424));
    } else if constexpr (kType == DataType::kFloat8E4m3fn && kHardwareFloat8) {
      const auto pair = static_cast<uint16_t>(packed.words[i / 4] >> (i % 4 / 2 * 16));
      x[i] = half_of(BitCast<uint32_t>(__nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3)));
    } else if constexpr (!From::kIsInteger) {
      x[i] = DecodeSmallFloat<kType>(packed.AtTop(i));
    } else if constexpr (From::kSignBit != 0) {
      x[i] = __int2float_rn(static_cast<int32_t>(packed.AtTop(i)) >> (32 - From::kBits));
    } else {
      x[i] = __uint2float_rn(packed.Get(i));
    }
  }
}

// int32 to float32, rounded to odd, so that a later rounding to bfloat16 is the only one to count.
__device__ __forceinline__ float Int32ToOdd(int32_t value) {
  const float truncated = __int2float_rz(value);
  return __uint_as_float(__float_as_uint(truncated) | (__float2int_rz(truncated) != value));
}

// Saturates to int32, and gives 0 for NaN.
template <Rounding kRounding>
__device__ __forceinline__ int32_t RoundToInt32(float x) {
  if constexpr (kRounding == Rounding::kTowardZero) {
    return __float2int_rz(x);
  } else if constexpr (kRounding == Rounding::kHalfEven) {
    return __float2int_rn(x);
  } else if constexpr (kRounding == Rounding::kAddHalfFloor) {
    return __float2int_rd(__fadd_rn(x, 0.5F));
  } else {
    static_assert(kRounding == Rounding::kHalfUp);
    return __float2int_rd(__fadd_rd(x, 0.5F));  // A sum rounded down keeps its exact floor.
  }
}

// The bits of 2^23. The last place of a number from there on is 1, so its low bits count in ones.
inline constexpr uint32_t kCountingBits = 0x4B000000;

// kCountingBits plus a magnitude's code in e2m1, half to even. Its steps are 0.5, 1 and 2, so the
// code is the least of three lines. It is 8 for an overflow, and `magnitude` must be 8 at most.
__device__ __forceinline__ uint32_t EncodeE2m1Magnitude(float magnitude) {
  const auto line = [magnitude](float slope, float offset) {
    return __float_as_uint(fmaf(magnitude, slope, 0x1p23F + offset));
  };
  return __vimin3_u32(line(2, 0), line(1, 2), line(0.5F, 4));
}

// It finds and saturates overflows in a word's eight codes at once. With kBounded, the caller
// vouches that no magnitude is over 8. Without, a NaN is counted as an overflow.
template <bool kBounded, int kCount>
__device__ __forceinline__ Vector<DataType::kFloat4E2m1fn, kCount> NarrowToE2m1(
    const float (&x)[kCount], Tally& tally) {
  constexpr uint32_t kTopBits = 0x88888888;
  Vector<DataType::kFloat4E2m1fn, kCount> packed;
#pragma unroll
  for (int word = 0; word < packed.kWords; ++word) {
    uint32_t magnitudes = 0;
    uint32_t signs = 0;
#pragma unroll
    for (int i = std::min(8 * word + 8, kCount) - 1; i >= 8 * word; --i) {
      magnitudes =
          16 * magnitudes + EncodeE2m1Magnitude(kBounded ? fabsf(x[i]) : fminf(fabsf(x[i]), 8));
      signs = __funnelshift_l(__float_as_uint(x[i]), signs, 4);
    }
    magnitudes -= kCountingBits * 17;  // Only the last two elements' have not been shifted out.
    const uint32_t overflows = magnitudes & kTopBits;
    tally.overflow += __popc(overflows);
    packed.words[word] = (magnitudes - (overflows >> 3)) | (signs & kTopBits);
  }
  return packed;
}

// Half to even with saturation, for a float of 8 bits.
template <DataType kType>
__device__ __forceinline__ uint32_t EncodeSmallFloat(float x) {
  using To = Traits<kType>;
  constexpr int kDropped = 23 - To::kMantissaBits;
  constexpr uint32_t kSmallestNormal = (128 - To::kBias) << 23;
  const float magnitude = fminf(fabsf(x), To::kMaxValue);
  const uint32_t binade = max(__float_as_uint(magnitude) & 0x7F800000, kSmallestNormal);
  // Adding a number whose last place is the target's makes the float unit do the rounding.
  const uint32_t anchor = binade + (kDropped << 23);
  const uint32_t steps = __float_as_uint(__fadd_rn(magnitude, __uint_as_float(anchor))) - anchor;
  return (steps + ((binade - kSmallestNormal) >> kDropped)) |
         (__float_as_uint(x) >> (32 - To::kBits) & To::kSignBit);
}

template <DataType kType, Rounding kRounding, bool kMayOverflow, int kCount>
__device__ __forceinline__ Vector<kType, kCount> NarrowToInteger(const float (&x)[kCount],
                                                                 Tally& tally) {
  using To = Traits<kType>;
  Vector<kType, kCount> packed{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int32_t whole = RoundToInt32<kRounding>(x[i]);
    if constexpr (kType == DataType::kInt32) {
      tally.overflow += x[i] >= 0x1p31F || x[i] < -0x1p31F;
      packed.words[i] = whole;
    } else {
      constexpr auto kLowest = -static_cast<int32_t>(To::kSignBit);
      const int32_t clamped =
          kMayOverflow ? max(min(whole, static_cast<int32_t>(To::kMaxCode)), kLowest) : whole;
      tally.overflow += clamped != whole;
      // A funnel shift drops the sign's extension and makes room, in one instruction.
      uint32_t& word = packed.words[i * To::kBits / 32];
      word = __funnelshift_r(word, clamped, To::kBits);
    }
  }
  if constexpr (kCount * To::kBits < 32) packed.words[0] >>= 32 - kCount * To::kBits;
  return packed;
}

// Half to even. The code for a NaN is left to the caller.
template <DataType kType, int kCount>
__device__ __forceinline__ Vector<kType, kCount> NarrowToFloat(const float (&x)[kCount]) {
  Vector<kType, kCount> packed{};
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    const float2 pair = make_float2(x[i], x[i + 1]);
    if constexpr (kType == DataType::kFloat32) {
      memcpy(packed.words + i, &pair, sizeof(pair));
    } else if constexpr (kType == DataType::kBfloat16) {
      packed.words[i / 2] = BitCast<uint32_t>(__float22bfloat162_rn(pair));
    } else if constexpr (kType == DataType::kFloat16) {
      packed.words[i / 2] = BitCast<uint32_t>(__float22half2_rn(pair));
    } else {
      const uint32_t codes =
          kHardwareFloat8 ? __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, kFloat8Kind<kType>)
                          : EncodeSmallFloat<kType>(pair.x) | EncodeSmallFloat<kType>(pair.y) << 8;
      packed.words[i / 4] |= codes << (i % 4 * 8);
    }
  }
  return packed;
}

// Narrows under the format's default overflow rule. With kMayBeNan or kMayOverflow false, the
// caller vouches for that and the check is left out.
template <DataType kType, Rounding kRounding, bool kMayBeNan = true, bool kMayOverflow = true,
          int kCount>
__device__ __forceinline__ Vector<kType, kCount> Narrow(const float (&x)[kCount], Tally& tally) {
  using To = Traits<kType>;
  Vector<kType, kCount> packed;
  if constexpr (To::kIsInteger) {
    packed = NarrowToInteger<kType, kRounding, kMayOverflow>(x, tally);
  } else if constexpr (kType == DataType::kFloat4E2m1fn) {
    constexpr bool kBounded = !kMayBeNan && !kMayOverflow;
    packed = NarrowToE2m1<kBounded>(x, tally);
  } else {
    packed = NarrowToFloat<kType>(x);
    if constexpr (kMayOverflow && kType != DataType::kFloat32) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        tally.overflow += fabsf(x[i]) > To::kLastBeforeOverflow && (To::kBits <= 8 || !isinf(x[i]));
      }
    }
  }
  if constexpr (kMayBeNan) {
    bool any_nan = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) any_nan |= isnan(x[i]);
    if (any_nan) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        tally.nan += isnan(x[i]);
        if (kType == DataType::kFloat4E2m1fn) tally.overflow -= isnan(x[i]);
        if (!To::kIsInteger && isnan(x[i])) packed.Set(i, To::kNanCode);
      }
    }
  }
  return packed;
}

}  // namespace narrowcast::gpu::internal
