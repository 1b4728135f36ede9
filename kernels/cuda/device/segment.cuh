// What every cast kernel does first and last: find its block's segment, and report its counts.
#pragma once

#include "narrowcast/kernels/cuda/launch.h"

namespace narrowcast::gpu::internal {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

// This thread block's entry in one of a Group's tables.
template <typename T>
__device__ __forceinline__ T* MemberOf(const void* const* table) {
  return reinterpret_cast<T*>(__ldg(reinterpret_cast<const uint64_t*>(table) + blockIdx.y));
}

template <int kSegmentElements>
__device__ __forceinline__ Segment SegmentOfBlock(const CastWork& work, int from_bits, int to_bits,
                                                  int turn = 0) {
  if (work.table != nullptr) {
    // The table may lie across PCIe, so one thread reads the row for all.
    __shared__ uint4 row[4];
    static_assert(sizeof(row) == sizeof(Segment));
    if (threadIdx.x < 4) {
      row[threadIdx.x] = reinterpret_cast<const uint4*>(work.table + blockIdx.x)[threadIdx.x];
    }
    __syncthreads();
    Segment segment;
    memcpy(&segment, row, sizeof(segment));
    return segment;
  }
  const int64_t block = int64_t{blockIdx.x} * work.segments_per_block + turn;
  const uint8_t* input = work.input;
  uint8_t* output = work.output;
  if (work.inputs != nullptr) {
    input = MemberOf<const uint8_t>(work.inputs);
    output += blockIdx.y * ((work.count * to_bits + 7) >> 3);
  }
  return {.input = input + block * (kSegmentElements / 8 * from_bits),
          .output = output + block * (kSegmentElements / 8 * to_bits),
          .count = max(min(int64_t{kSegmentElements}, work.count - block * kSegmentElements),
                       int64_t{0}),
          .cast = work.cast.Skipping(block * kSegmentElements)};
}

__device__ __forceinline__ uint32_t WarpSum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, value);
#else
  for (int step = kWarpSize / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
#endif
}

__device__ __forceinline__ uint32_t WarpMax(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
#endif
}

__device__ __forceinline__ void operator+=(Tally& tally, const Tally& more) {
  tally.overflow += more.overflow;
  tally.nan += more.nan;
}

// Adds up the block's tallies, each total under 2^16, and has one thread add them to `*counts` and
// store them at `*row`. Either may be null. Every thread must call it.
__device__ __forceinline__ void ReportTally(Tally tally, Counts* counts, Tally* row) {
  if (counts == nullptr && row == nullptr) return;
  __shared__ uint32_t warp_sums[kWarpSize];
  uint32_t both = WarpSum(tally.overflow | tally.nan << 16);
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = both;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  both = WarpSum(threadIdx.x < blockDim.x / kWarpSize ? warp_sums[threadIdx.x] : 0);
  if (threadIdx.x != 0) return;
  const Tally total{.overflow = both & 0xFFFF, .nan = both >> 16};
  if (row != nullptr) *row = total;
  if (counts == nullptr) return;
  using Counter = unsigned long long;
  if (total.overflow != 0) atomicAdd(reinterpret_cast<Counter*>(&counts->overflow), total.overflow);
  if (total.nan != 0) atomicAdd(reinterpret_cast<Counter*>(&counts->nan), total.nan);
}

__device__ __forceinline__ void ReportTally(Tally tally, const CastWork& work) {
  ReportTally(tally, work.counts, work.tallies == nullptr ? nullptr : work.tallies + blockIdx.x);
}

}  // namespace narrowcast::gpu::internal
