// Where the tensors of a thread block's member of a group lie. A kernel asks where it needs them,
// so that they take no registers meanwhile.
#pragma once

#include "narrowcast/kernels/cuda/device/segment.cuh"
#include "narrowcast/kernels/cuda/scaled_launch.h"

namespace narrowcast::gpu::internal {

__device__ __forceinline__ const uint8_t* InputOf(const ScaledProblem& problem) {
  const void* const* const table = problem.group.inputs;
  return table == nullptr ? problem.input : MemberOf<const uint8_t>(table);
}

__device__ __forceinline__ uint8_t* OutputOf(const ScaledProblem& problem) {
  return problem.output + blockIdx.y * problem.output_bytes;
}

// For a quantize, which has no table of them.
__device__ __forceinline__ uint8_t* StackedScalesOf(const ScaledProblem& problem) {
  return static_cast<uint8_t*>(problem.scales.scale) + blockIdx.y * problem.scale_bytes;
}

__device__ __forceinline__ Scales ScalesOf(const ScaledProblem& problem) {
  const Group& group = problem.group;
  Scales own = problem.scales;
  own.scale = group.scales == nullptr ? StackedScalesOf(problem) : MemberOf<void>(group.scales);
  if (own.zero_point != nullptr) own.zero_point += blockIdx.y * problem.grid.blocks;
  if (own.global_scale != nullptr) {
    own.global_scale = group.global_scales == nullptr ? own.global_scale + blockIdx.y
                                                      : MemberOf<float>(group.global_scales);
  }
  return own;
}

__device__ __forceinline__ Range* RangesOf(const ScaledProblem& problem) {
  return problem.ranges + blockIdx.y * problem.range_count;
}

__device__ __forceinline__ void ReportTally(Tally tally, const ScaledProblem& problem) {
  ReportTally(tally, problem.counts == nullptr ? nullptr : problem.counts + blockIdx.y, nullptr);
}

}  // namespace narrowcast::gpu::internal
