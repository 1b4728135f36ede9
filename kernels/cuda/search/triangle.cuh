// Eliminates up to kMaxWindow columns of moments, in the registers of one thread block.
#pragma once

#include "narrowcast/kernels/cuda/search/steps.cuh"

namespace narrowcast::gpu::internal {

inline constexpr int kTriangleThreads = kWarpSize * kWarpSize;

// The upper triangle, in squares of kWarpSize. A thread holds one entry of each square: its warp's
// column and its lane's row. Every thread of the block must call each function.
class Triangle {
 public:
  // `visit(i, j, entry)` may write the entry.
  template <typename Visit>
  __device__ __forceinline__ void ForEachEntry(int width, Visit visit) {
#pragma unroll
    for (int across = 0; across < kSquares; ++across) {
#pragma unroll
      for (int down = 0; down <= across; ++down) {
        const int i = down * kWarpSize + lane_;
        const int j = across * kWarpSize + warp_;
        if (i <= j && j < width) visit(i, j, entries_[across][down]);
      }
    }
  }

  // Leaves D on the diagonal and U above it, or returns false if a pivot is too small. `seen(i, k,
  // moment)` gets each entry above the diagonal before it is divided by its pivot.
  template <bool kWide, typename Seen>
  __device__ __forceinline__ bool Eliminate(int width, float damping, Seen seen) {
    // Two of each, so that a column can be published while slower warps still read the last.
    __shared__ float moments[2][kMaxWindow];
    __shared__ float negated_u[2][kMaxWindow];
    bool sound = true;
#pragma unroll
    for (int square = kSquares - 1; square >= 0; --square) {
#pragma unroll 1
      for (int owner = min(width - square * kWarpSize, kWarpSize) - 1; owner >= 0; --owner) {
        const int k = square * kWarpSize + owner;
        if (warp_ == owner) {
          const float pivot = __shfl_sync(kWholeWarp, entries_[square][square], owner);
          sound = sound && pivot >= 0.5F * damping;
#pragma unroll
          for (int down = 0; down <= square; ++down) {
            const int i = down * kWarpSize + lane_;
            float& entry = entries_[square][down];
            moments[k % 2][i] = entry;
            if (i < k) {
              seen(i, k, entry);
              entry /= pivot;
            }
            negated_u[k % 2][i] = -entry;
          }
        }
        __syncthreads();
        // What this does under the diagonal is never read.
#pragma unroll
        for (int across = 0; across <= square; ++across) {
          if (across == square && warp_ >= owner) break;
          const float moment = moments[k % 2][across * kWarpSize + warp_];
#pragma unroll
          for (int down = 0; down <= across; ++down) {
            float& entry = entries_[across][down];
            entry = PlusProduct<kWide>(entry, negated_u[k % 2][down * kWarpSize + lane_], moment);
          }
        }
      }
    }
    return __syncthreads_and(sound) != 0;
  }

 private:
  static constexpr int kSquares = kMaxWindow / kWarpSize;

  const int lane_ = threadIdx.x % kWarpSize;
  const int warp_ = threadIdx.x / kWarpSize;
  float entries_[kSquares][kSquares] = {};
};

}  // namespace narrowcast::gpu::internal
