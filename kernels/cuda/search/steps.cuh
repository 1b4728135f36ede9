// The steps that the kernels of the search and of feedback share. search_rule.h defines them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "narrowcast/kernels/cuda/device/segment.cuh"
#include "narrowcast/kernels/cuda/search/problem.h"

namespace narrowcast::gpu::internal {

using narrowcast::internal::BlockScale;
using narrowcast::internal::Candidates;
using narrowcast::internal::kMaxWindow;
using narrowcast::internal::kQuad;

// Exact under 2^22, and beyond that still far outside any bounds.
__device__ __forceinline__ float NearestInteger(float y) {
  using narrowcast::internal::kRoundingAnchor;
  return __fsub_rn(__fadd_rn(y, kRoundingAnchor), kRoundingAnchor);
}

// The nearest magnitude of float4_e2m1fn. Its step is half of max(1, the power of two below).
__device__ __forceinline__ float NearestE2m1(float magnitude) {
  const float held = fminf(magnitude, 6.0F);
  const float binade =
      __uint_as_float(__float_as_uint(fmaxf(held, 1)) & narrowcast::internal::kInfinityBits);
  return fmaf(binade, -0x1p22F, fmaf(binade, 0x1p22F, held));  // Both products are exact.
}

__device__ __forceinline__ float Held(float value, const Candidates::Bounds& bounds) {
  return fminf(fmaxf(value, bounds.lowest), bounds.highest);
}

// The type is looked at once, so that the loads are all in flight together.
template <int kCount, typename IndexOf>
__device__ __forceinline__ void LoadInputs(const SearchProblem& problem, IndexOf index_of,
                                           float (&values)[kCount]) {
  const auto load = [&](const auto* input) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>(input[index_of(i)]);
  };
  if (problem.from == DataType::kBfloat16) {
    load(reinterpret_cast<const __nv_bfloat16*>(problem.input));
  } else if (problem.from == DataType::kFloat16) {
    load(reinterpret_cast<const __half*>(problem.input));
  } else {
    load(reinterpret_cast<const float*>(problem.input));
  }
}

// Rounds `value`, which is `input` or `sum`; the latter has taken in the earlier columns' errors.
// Returns the error to pass on, and adds the column's share to the row's noise.
__device__ __forceinline__ float RoundColumn(const SearchProblem& problem, const BlockScale& block,
                                             float input, float sum, float value, double weight,
                                             double& noise) {
  const float scale = fabsf(block.scale);
  const float y = value / scale;
  const float nearest = problem.candidates.integers()
                            ? Held(NearestInteger(y), problem.candidates.BoundsOf(block))
                            : copysignf(NearestE2m1(fabsf(y)), y);
  const float restored = nearest * scale;
  const float miss = fabsf(restored) > problem.recipe.largest_finite() ? INFINITY : sum - restored;
  const double residual = isfinite(input) && isfinite(scale) ? miss : 0;
  noise += residual * residual * weight;
  const float error = input - restored;
  return isfinite(error) && isfinite(value) ? error : 0;
}

// A wide window's products are fused.
template <bool kWide>
__device__ __forceinline__ float PlusProduct(float sum, float a, float b) {
  return kWide ? fmaf(a, b, sum) : sum + a * b;
}

inline constexpr int kSweepThreads = 64;
// So many columns of a sweep take in the earlier ones together, from registers.
inline constexpr int kChunk = 16;

struct SweepMemory {
  // What each column has passed on, for each thread. Until then its place is the caller's.
  float passed[kMaxWindow][kSweepThreads + 1];
  float4 shares[kMaxWindow][kChunk / kQuad];
};

// Each thread takes a row of its own through up to kMaxWindow columns, in order. Column k starts
// from what `begin(start, sums)` gives for its chunk. For each j < k in turn, it adds
// shares[j * stride + k] times what `settle(start, i, sum)` returned for column j = start + i.
// Every thread of the block must call it.
template <bool kWide, typename Begin, typename Settle>
__device__ __forceinline__ void Sweep(SweepMemory& memory, const float* shares, int64_t stride,
                                      int width, Begin begin, Settle settle) {
  constexpr int kQuads = kChunk / kQuad;
  const int own = threadIdx.x;
#pragma unroll 1
  for (int start = 0; start < width; start += kChunk) {
    __syncthreads();
#pragma unroll 8
    for (int quad = own; quad < (start + kChunk) * kQuads; quad += kSweepThreads) {
      memory.shares[quad / kQuads][quad % kQuads] = __ldg(
          reinterpret_cast<const float4*>(shares + quad / kQuads * stride + start) + quad % kQuads);
    }
    __syncthreads();
    float sums[kChunk];
    const auto pass_on = [&](float passed, int from, int first_taker) {
#pragma unroll
      for (int quad = first_taker / kQuad; quad < kQuads; ++quad) {
        const float4 loaded = memory.shares[from][quad];
        const float share[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int i = 0; i < kQuad; ++i) {
          float& sum = sums[quad * kQuad + i];
          if (quad * kQuad + i >= first_taker) sum = PlusProduct<kWide>(sum, passed, share[i]);
        }
      }
    };
    begin(start, sums);
#pragma unroll 8
    for (int j = 0; j < start; ++j) pass_on(memory.passed[j][own], j, 0);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (start + i >= width) break;
      const float passed = settle(start, i, sums[i]);
      memory.passed[start + i][own] = passed;
      pass_on(passed, start + i, i + 1);
    }
  }
}

}  // namespace narrowcast::gpu::internal
