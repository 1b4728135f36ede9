// Stochastic rounding in registers. It picks the neighbour as a float32, which Narrow then takes as
// it is, with its saturation, NaN and counts.
#pragma once

#include "narrowcast/kernels/cuda/device/codecs.cuh"
#include "narrowcast/kernels/rules/random_words.h"

namespace narrowcast::gpu::internal {

// The tuned kernels draw an element's word with those of its three neighbours in a vector.
constexpr bool StartsOnQuad(const Cast& cast) { return cast.first_index % 4 == 0; }

template <DataType kType>
__device__ __forceinline__ float PickNeighbour(float x, uint32_t random) {
  using To = Traits<kType>;
  const float magnitude = fabsf(x);
  float picked = 0;
  if constexpr (kType == DataType::kBfloat16) {
    // The largest float32 stands for the step past the end, so that it counts as an overflow.
    const uint32_t sum = __float_as_uint(magnitude) + (random >> 16);
    picked = fminf(__uint_as_float(sum & 0xFFFF0000), 0x1.FFFFFEp127F);
  } else {
    constexpr uint32_t kSmallestNormal = (128 - To::kBias) << 23;
    const uint32_t binade = max(__float_as_uint(x) & 0x7F800000, kSmallestNormal);
    const uint32_t step = To::kIsInteger ? 127 << 23 : binade - (To::kMantissaBits << 23);
    const float steps = magnitude * __uint_as_float((254U << 23) - step);
    const float below = floorf(steps);
    const bool away = __float2uint_rz((steps - below) * 0x1p32F) > ~random;
    picked = (away ? below + 1 : below) * __uint_as_float(step);
  }
  return isfinite(x) ? copysignf(picked, x) : x;
}

// `x` holds the cast's elements from `offset` on, which is a multiple of 4.
template <DataType kType, int kCount>
__device__ __forceinline__ void PickNeighbours(const Cast& cast, int64_t offset,
                                               float (&x)[kCount]) {
  const uint64_t seed = SeedOf(cast);
#pragma unroll
  for (int first = 0; first < kCount; first += 4) {
    const FourWords random =
        WordsOfQuad(seed, static_cast<uint64_t>(cast.first_index + offset) / 4 + first / 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) x[first + i] = PickNeighbour<kType>(x[first + i], random.words[i]);
  }
}

}  // namespace narrowcast::gpu::internal
