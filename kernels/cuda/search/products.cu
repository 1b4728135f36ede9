#include "narrowcast/kernels/cuda/search/products.h"

namespace narrowcast::gpu::internal {
namespace {

using narrowcast::internal::kQuad;

constexpr int kSide = 16;  // The threads of a block form a square.
constexpr int kQuadsAcross = kStrip / kQuad;
constexpr int kOwnQuads = kQuadsAcross / kSide;
constexpr int kOwn = kOwnQuads * kQuad;
constexpr int kSlice = 32;  // The terms that lie in shared memory at once.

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
  __shared__ float4 left[kSlice][kQuadsAcross];
  __shared__ float4 right[kSlice][kQuadsAcross];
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

  float sums[kOwn][kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) LoadOwn(own_row(i), x, sums[i]);
#pragma unroll 1
  for (int slice = 0; slice < kStrip; slice += kSlice) {
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kSlice; step += kThreads / kQuadsAcross) {
      const int t = step + threadIdx.x / kQuadsAcross;
      const int quad = threadIdx.x % kQuadsAcross;
      left[t][quad] =
          reinterpret_cast<const float4*>(work.left + (slice + t) * work.left_stride + top)[quad];
      right[t][quad] =
          reinterpret_cast<const float4*>(work.right + (slice + t) * work.stride + first)[quad];
    }
    __syncthreads();
#pragma unroll 4
    for (int t = 0; t < kSlice; ++t) {
      float a[kOwn];
      float b[kOwn];
      LoadOwn(left[t], y, a);
      LoadOwn(right[t], x, b);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j) sums[i][j] += a[i] * b[j];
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
