// Factors a wide window a strip at a time, from the right. Every entry still takes its updates one
// by one, in the defined order.
//
// The padding is columns of an identity matrix. Eliminating them adds -0 to the rest, which changes
// no bit.
#include "narrowcast/kernels/cuda/search/products.h"
#include "narrowcast/kernels/cuda/search/triangle.cuh"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

__device__ __forceinline__ float& Entry(const WideFactor& factor, int64_t row, int64_t column) {
  return factor.matrix[row * factor.size + column];
}

__global__ void __launch_bounds__(kSweepThreads)
    RankColumns(const __grid_constant__ SearchProblem problem) {
  const int column = blockIdx.x * kSweepThreads + threadIdx.x;
  if (column >= problem.search.columns) return;
  const int rank = Importance(problem.search, problem.scales.importance).RankOf(0, column);
  problem.wide_factor.rank[column] = rank;
  problem.wide_factor.order[rank] = column;
}

// A thread block for each row of the matrix.
__global__ void __launch_bounds__(kThreads)
    GatherMoments(const __grid_constant__ SearchProblem problem) {
  const WideFactor& factor = problem.wide_factor;
  const Importance importance(problem.search, problem.scales.importance);
  const int width = importance.WidthOf(0);
  const int k = blockIdx.x;
  const float largest = importance.Entry(0, factor.order[0], factor.order[0]);
  for (int i = threadIdx.x; i < factor.size; i += kThreads) {
    Entry(factor, k, i) = k < width && i <= k
                              ? importance.Moment(0, factor.order[i], factor.order[k]) / largest
                              : static_cast<float>(i == k);
    if (problem.fault != nullptr && k < width && i < width &&
        importance.FaultAt(0, k, i) != Importance::Fault::kNone) {
      *problem.fault = 1;
    }
  }
}

// One thread block.
__global__ void __launch_bounds__(kThreads) Damp(const __grid_constant__ SearchProblem problem) {
  const WideFactor& factor = problem.wide_factor;
  const auto width = static_cast<int>(problem.search.columns);
  const float damping = DampingOf(width, [&](int j) { return Entry(factor, j, j); });
  __syncthreads();
  for (int j = threadIdx.x; j < width; j += kThreads) Entry(factor, j, j) += damping;
  if (threadIdx.x == 0) *factor.state = {damping, true};
}

// One thread block eliminates the columns of a strip from each other.
__global__ void __launch_bounds__(kTriangleThreads)
    EliminateInside(const __grid_constant__ WideFactor factor, int64_t start) {
  Triangle triangle;
  triangle.ForEachEntry(
      kStrip, [&](int i, int k, float& entry) { entry = Entry(factor, start + k, start + i); });
  for (int i = threadIdx.x; i < kStrip * kStrip; i += kTriangleThreads) factor.inner_moments[i] = 0;
  __syncthreads();
  const bool sound =
      triangle.Eliminate<true>(kStrip, factor.state->damping, [&](int i, int k, float moment) {
        factor.inner_moments[(kStrip - 1 - k) * kStrip + kStrip - 1 - i] = moment;
      });
  if (!sound && threadIdx.x == 0) factor.state->sound = false;
  triangle.ForEachEntry(
      kStrip, [&](int i, int k, float entry) { Entry(factor, start + i, start + k) = entry; });
}

// A thread does the same to the strip's moments with one column on its left.
__global__ void __launch_bounds__(kSweepThreads)
    EliminateBeside(const __grid_constant__ WideFactor factor, int64_t start) {
  __shared__ SweepMemory memory;
  const int64_t own = int64_t{blockIdx.x} * kSweepThreads + threadIdx.x;
  const int64_t last = start + kStrip - 1;
  float pivots[kChunk];
  Sweep<true>(
      memory, factor.inner_moments, kStrip, kStrip,
      [&](int first, float (&moments)[kChunk]) {
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          const int64_t k = last - first - i;
          moments[i] = Entry(factor, k, own);
          pivots[i] = Entry(factor, k, k);
        }
      },
      [&](int first, int i, float moment) {
        const int t = first + i;
        const float u = Entry(factor, own, last - t) = moment / pivots[i];
        factor.outer_moments[t * factor.size + own] = moment;
        return factor.negated_u[t * factor.size + own] = -u;
      });
}

// A thread block for each column.
__global__ void __launch_bounds__(kThreads)
    FinishFactor(const __grid_constant__ SearchProblem problem) {
  const WideFactor& factor = problem.wide_factor;
  const Importance importance(problem.search, problem.scales.importance);
  const auto diagonal = [&](int k) {
    return importance.Entry(0, factor.order[k], factor.order[k]);
  };
  const int k = blockIdx.x;
  const bool sound = factor.state->sound;
  if (threadIdx.x == 0) {
    factor.weight[k] = sound ? static_cast<double>(Entry(factor, k, k)) * diagonal(0) : diagonal(k);
  }
  for (int i = k + 1 + threadIdx.x; !sound && i < factor.size; i += kThreads) {
    Entry(factor, k, i) = 0;
  }
}

}  // namespace

cudaError_t LaunchWideFactor(const SearchProblem& problem, cudaStream_t stream) {
  const WideFactor& factor = problem.wide_factor;
  Launcher launch(stream);
  launch(RankColumns, factor.size / kSweepThreads, kSweepThreads, problem);
  launch(GatherMoments, factor.size, kThreads, problem);
  launch(Damp, 1, kThreads, problem);
  for (int64_t start = factor.size - kStrip; start >= 0; start -= kStrip) {
    launch(EliminateInside, 1, kTriangleThreads, factor, start);
    launch(EliminateBeside, start / kSweepThreads, kSweepThreads, factor, start);
    AddProducts({.sums = factor.matrix,
                 .left = factor.outer_moments,
                 .right = factor.negated_u,
                 .rows = start,
                 .columns = start,
                 .left_stride = factor.size,
                 .stride = factor.size,
                 .lower_half = true},
                launch);
  }
  launch(FinishFactor, problem.search.columns, kThreads, problem);
  return launch.error();
}

}  // namespace narrowcast::gpu::internal
