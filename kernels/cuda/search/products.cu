#include <cuda_pipeline.h>

#include "narrowcast/kernels/cuda/search/products.h"

namespace narrowcast::gpu::internal {
namespace {

using narrowcast::internal::kQuad;

constexpr int kSide = 16;  // The threads of a block form a square.
constexpr int kQuadsAcross = kStrip / kQuad;
constexpr int kOwnQuads = kQuadsAcross / kSide;
constexpr int kOwn = kOwnQuads * kQuad;
constexpr int kSlice = 16;  // Terms. One slice is copied to shared memory while the last is used.

static_assert(kSide * kSide == kThreads);

// A thread's quads lie kSide apart, so that a warp's are neighbours.
__device__ __forceinline__ void LoadOwn(const float4* row, int place, float (&values)[kOwn]) {
#pragma unroll
  for (int quad = 0; quad < kOwnQuads; ++quad) {
    const float4 loaded = row[place + quad * kSide];
    memcpy(&values[quad * kQuad], &loaded, sizeof(loaded));
  }
}

// A thread block holds a square of kStrip in registers.
__global__ void __launch_bounds__(kThreads, 2) AddToSquare(const __grid_constant__ Products work) {
  __shared__ float4 left[2][kSlice][kQuadsAcross];
  __shared__ float4 right[2][kSlice][kQuadsAcross];
  const auto across = static_cast<uint32_t>(work.columns / kStrip);
  const int64_t top = int64_t{blockIdx.x / across} * kStrip;
  const int64_t first = int64_t{blockIdx.x % across} * kStrip;
  if (work.lower_half && first > top) return;
  const int y = threadIdx.x / kSide;
  const int x = threadIdx.x % kSide;
  const auto own_row = [&](int i) {
    const int64_t row = top + (y + i / kQuad * kSide) * kQuad + i % kQuad;
    return reinterpret_cast<float4*>(work.sums + row * work.stride + first);
  };

  const auto fetch = [&](int slice) {
#pragma unroll
    for (int step = 0; step < kSlice; step += kThreads / kQuadsAcross) {
      const int t = step + threadIdx.x / kQuadsAcross;
      const int quad = threadIdx.x % kQuadsAcross;
      const int64_t term = slice * kSlice + t;
      __pipeline_memcpy_async(&left[slice % 2][t][quad],
                              work.left + term * work.left_stride + top + quad * kQuad, 16);
      __pipeline_memcpy_async(&right[slice % 2][t][quad],
                              work.right + term * work.stride + first + quad * kQuad, 16);
    }
    __pipeline_commit();
  };

  fetch(0);
  float sums[kOwn][kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) LoadOwn(own_row(i), x, sums[i]);
#pragma unroll 1
  for (int slice = 0; slice < kStrip / kSlice; ++slice) {
    __pipeline_wait_prior(0);
    __syncthreads();
    if (slice + 1 < kStrip / kSlice) fetch(slice + 1);
#pragma unroll
    for (int t = 0; t < kSlice; ++t) {
      float a[kOwn];
      float b[kOwn];
      LoadOwn(left[slice % 2][t], y, a);
      LoadOwn(right[slice % 2][t], x, b);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j) sums[i][j] = fmaf(a[i], b[j], sums[i][j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int quad = 0; quad < kOwnQuads; ++quad) {
      const float* const own = &sums[i][quad * kQuad];
      own_row(i)[x + quad * kSide] = {own[0], own[1], own[2], own[3]};
    }
  }
}

}  // namespace

void AddProducts(const Products& products, Launcher& launch) {
  launch(AddToSquare, products.rows / kStrip * (products.columns / kStrip), kThreads, products);
}

}  // namespace narrowcast::gpu::internal
