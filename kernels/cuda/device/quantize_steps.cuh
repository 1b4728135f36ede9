// What the tuned quantize kernels do to one vector.
#pragma once

#include "narrowcast/kernels/cuda/device/scaled_vectors.cuh"
#include "narrowcast/kernels/cuda/device/stochastic.cuh"

namespace narrowcast::gpu::internal {

inline constexpr int kCount = kQuantizeVectorElements;

template <DataType kFrom>
using Input = Vector<kFrom, kCount>;

// The bits of the largest magnitude as a float32, counting NaN as larger than infinity.
template <DataType kFrom>
__device__ __forceinline__ uint32_t LargestMagnitude(const Input<kFrom>& packed) {
  constexpr uint32_t kMask = kFrom == DataType::kFloat32 ? kMagnitudeBits : 0x7FFF7FFF;
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < packed.kWords; i += 2) {
    const uint32_t a = packed.words[i] & kMask;
    const uint32_t b = packed.words[i + 1] & kMask;
    largest =
        kFrom == DataType::kFloat32 ? __vimax3_u32(largest, a, b) : __vimax3_u16x2(largest, a, b);
  }
  if constexpr (kFrom == DataType::kFloat32) return largest;
  const uint32_t top = max(largest << 16, largest & 0xFFFF0000);
  if constexpr (kFrom == DataType::kBfloat16) return top;
  return __float_as_uint(__high2float(BitCast<__half2>(top)));
}

// As LargestMagnitude, over the values that the rule sees.
template <DataType kFrom>
__device__ __forceinline__ uint32_t Amax(Input<kFrom> packed, uint32_t largest, ScaleRule rule) {
  if (largest < kInfinityBits || IsMx(rule)) [[likely]]
    return largest;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if ((packed.Get(i) & ~Traits<kFrom>::kSignBit) > Traits<kFrom>::kMaxCode) packed.Set(i, 0);
  }
  return LargestMagnitude<kFrom>(packed);
}

__device__ __forceinline__ Range RangeByRule(const ScaledProblem& problem, uint32_t vector) {
  const Format& from = DeviceFormatOf(problem.cast.from);
  Range range;
#pragma unroll 4
  for (int i = 0; i < kCount; ++i) {
    const uint64_t code = LoadCode(InputOf(problem), from.bits, int64_t{vector} * kCount + i);
    range.Merge(RangeOf(ToFloat(from, code), problem.recipe.rule()));
  }
  return range;
}

// Gives every thread of a team the team's largest value. All threads must call it.
__device__ __forceinline__ uint32_t TeamMax(uint32_t value, uint32_t team_shift, uint32_t* shared) {
  if ((1U << team_shift) < kWarpSize) {
#pragma unroll 1
    for (uint32_t step = 1; step < 1U << team_shift; step *= 2) {
      value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
    }
    return value;
  }
  value = WarpMax(value);
  if ((1U << team_shift) == kWarpSize) return value;
  const uint32_t lane = threadIdx.x % kWarpSize;
  if (lane == 0) shared[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return WarpMax(lane < blockDim.x / kWarpSize ? shared[lane] : 0);
}

// Divides by one number many times. With r the correctly rounded reciprocal, correcting x * r once
// by its exact remainder gives the correctly rounded quotient (Markstein), as long as no step
// overflows or underflows. A quotient small enough for that rounds to zero in every target.
class Divider {
 public:
  __device__ Divider(float divisor, bool power_of_two)
      : divisor_(divisor), power_of_two_(power_of_two) {
    reciprocal_ =
        power_of_two_ ? __uint_as_float(0x7F000000 - __float_as_uint(divisor)) : 1 / divisor;
  }

  static constexpr uint32_t kLimitBits = (127 + 60) << 23;

  static __device__ bool Covers(uint32_t largest, float divisor) {
    return largest < kLimitBits && fabsf(divisor) > 0x1p-60F && fabsf(divisor) < 0x1p60F;
  }

  __device__ float Quotient(float value) const {
    const float estimate = value * reciprocal_;
    // With the signs this way round, -0 stays -0.
    return fmaf(-fmaf(divisor_, estimate, -value), reciprocal_, estimate);
  }

  __device__ void Divide(float (&x)[kCount]) const {
    if (power_of_two_) {
#pragma unroll
      for (float& value : x) value *= reciprocal_;
      return;
    }
#pragma unroll
    for (float& value : x) value = Quotient(value);
  }

  // No quotient of a magnitude up to `largest` is as large as this.
  __device__ float Bound(uint32_t largest) const {
    return __uint_as_float(largest) * fabsf(reciprocal_) * (1 + 0x1p-20F);
  }

 private:
  float divisor_;
  float reciprocal_;
  bool power_of_two_;
};

// What a kernel does to each quotient, besides rounding it half to even.
enum class Extra : uint8_t { kNone, kStochastic, kZeroPoint };

// These kernels are bound by instructions on the fastest memory, and under most rules few vectors
// overflow. So it looks for that only where `largest` allows it.
template <DataType kFrom, DataType kTo, bool kRestores, Extra kExtra = Extra::kNone>
__device__ __forceinline__ void QuantizeVector(const ScaledProblem& problem,
                                               const Input<kFrom>& packed, uint32_t vector,
                                               uint32_t largest, const Divider& divider,
                                               const BlockScale& block, Tally& tally) {
  using To = Traits<kTo>;
  float x[kCount];
  Widen<kFrom>(packed, x);
  divider.Divide(x);
  if constexpr (kExtra == Extra::kStochastic) {
    PickNeighbours<kTo>(problem.cast, int64_t{vector} * kCount, x);
  } else if constexpr (kExtra == Extra::kZeroPoint) {
#pragma unroll
    for (float& value : x) value = rintf(value) + static_cast<float>(block.zero_point);
  }
  if constexpr (kTo == DataType::kFloat4E2m1fn) {  // Narrow deals with overflows up to 8.
    if (divider.Bound(largest) > 8) {
#pragma unroll
      for (float& value : x) value = copysignf(fminf(fabsf(value), 8), value);
    }
  } else if (kExtra == Extra::kZeroPoint ||
             divider.Bound(largest) > To::kLastBeforeOverflow + (To::kIsInteger ? 0.5F : 0)) {
    static_assert(kExtra != Extra::kStochastic, "that would overflow sooner");
#pragma unroll
    for (float& value : x) {
      if constexpr (To::kIsInteger) {
        const float whole = rintf(value);
        value = fminf(fmaxf(whole, -1 - To::kMaxValue), To::kMaxValue);
        tally.overflow += value != whole;
      } else {  // The conversion to 8 bits saturates by itself.
        tally.overflow += fabsf(value) > To::kLastBeforeOverflow;
      }
    }
  }
  const Vector<kTo, kCount> codes = Narrow<kTo, Rounding::kHalfEven, false, false>(x, tally);
  if constexpr (kRestores) {
    static_assert(kExtra != Extra::kZeroPoint);
    Tally unreported;
    DequantizeVector<kTo, kFrom>(codes, block.scale, unreported)
        .Store(OutputOf(problem) + uint64_t{vector} * packed.kBytes);
  } else {
    codes.Store(OutputOf(problem) + uint64_t{vector} * codes.kBytes);
  }
}

// Zeros stay quick under the tiny scale that MX gives them.
__device__ __forceinline__ float DivisorFor(uint32_t largest, float scale) {
  return largest == 0 && scale < 1 ? 1 : scale;
}

}  // namespace narrowcast::gpu::internal
