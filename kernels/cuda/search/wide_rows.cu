// Rounds whole rows a strip at a time, and passes each strip's errors on to all later columns.
#include "narrowcast/kernels/cuda/search/products.h"
#include "narrowcast/kernels/cuda/search/steps.cuh"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

// A lane with no row repeats the last.
__device__ __forceinline__ int64_t RowOf(const SearchProblem& problem, int64_t lane) {
  return min(lane % (problem.wide_rows.lanes / 2), problem.rows - 1);
}

// Some columns of a row, in the order of rounding. The padding repeats the last.
__device__ __forceinline__ void LoadInOrder(const SearchProblem& problem, int64_t row,
                                            int64_t first, int (&columns)[kChunk],
                                            float (&inputs)[kChunk]) {
  const int64_t width = problem.search.columns;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    columns[i] = __ldg(&problem.wide_factor.order[min(first + i, width - 1)]);
  }
  LoadInputs(problem, [&](int i) { return row * width + columns[i]; }, inputs);
}

// A thread takes a chunk of a row. Neighbouring thread blocks share rows, and find them in the
// cache.
__global__ void __launch_bounds__(kSweepThreads)
    StartSums(const __grid_constant__ SearchProblem problem) {
  const WideRows& wide = problem.wide_rows;
  const auto chunks = static_cast<uint32_t>(problem.wide_factor.size / kChunk);
  const int64_t lane = int64_t{blockIdx.x / chunks} * kSweepThreads + threadIdx.x;
  const int64_t first = int64_t{blockIdx.x % chunks} * kChunk;
  int columns[kChunk];
  float inputs[kChunk];
  LoadInOrder(problem, RowOf(problem, lane), first, columns, inputs);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    float* const alone = &wide.sums[(first + i) * wide.lanes + lane];
    alone[0] = alone[wide.lanes / 2] = inputs[i];
  }
}

// A thread takes one lane through the strip, and leaves each column's whole sum.
__global__ void __launch_bounds__(kSweepThreads)
    RoundStrip(const __grid_constant__ SearchProblem problem, int64_t start) {
  __shared__ SweepMemory memory;
  const Search& search = problem.search;
  const WideFactor& factor = problem.wide_factor;
  const WideRows& wide = problem.wide_rows;
  const int64_t lane = int64_t{blockIdx.x} * kSweepThreads + threadIdx.x;
  const bool feeds = lane >= wide.lanes / 2;
  const int64_t row = RowOf(problem, lane);
  const int64_t first_block = row * DivideUp(search.columns, search.width);
  const int block_shift = __ffs(static_cast<int>(search.width)) - 1;
  const float global = GlobalScaleOrOne(problem.scales);
  float* const own_sums = &wide.sums[start * wide.lanes + lane];

  float inputs[kChunk];
  BlockScale blocks[kChunk];
  double noise = start == 0 ? 0 : wide.noise[lane];
  Sweep<true>(
      memory, &factor.matrix[start * factor.size + start], factor.size,
      min(search.columns - start, int64_t{kStrip}),
      [&](int first, float (&sums)[kChunk]) {
        int columns[kChunk];
        LoadInOrder(problem, row, start + first, columns, inputs);
#pragma unroll
        for (int i = 0; i < kChunk; ++i) sums[i] = own_sums[(first + i) * wide.lanes];
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          blocks[i] = problem.recipe.Load(problem.scales, first_block + (columns[i] >> block_shift),
                                          global);
        }
      },
      [&](int first, int i, float sum) {
        const int k = first + i;
        own_sums[k * wide.lanes] = sum;
        return wide.errors[k * wide.lanes + lane] =
                   RoundColumn(problem, blocks[i], inputs[i], sum, feeds ? sum : inputs[i],
                               __ldg(&factor.weight[start + k]), noise);
      });
  wide.noise[lane] = noise;
}

// A thread block for each row.
__global__ void __launch_bounds__(kThreads)
    KeepTheBetterWay(const __grid_constant__ SearchProblem problem) {
  const WideRows& wide = problem.wide_rows;
  const int64_t row = blockIdx.x;
  const int64_t fed = wide.lanes / 2 + row;
  const bool gains = wide.noise[fed] < wide.noise[row];
  if (threadIdx.x == 0) {
    problem.window_noise[row] = static_cast<float>(sqrt(wide.noise[gains ? fed : row]));
  }
  for (int64_t column = threadIdx.x; column < problem.search.columns; column += kThreads) {
    const int64_t element = row * problem.search.columns + column;
    float value[1];
    if (gains) {
      value[0] = wide.sums[problem.wide_factor.rank[column] * wide.lanes + fed];
    } else {
      LoadInputs(problem, [&](int) { return element; }, value);
    }
    problem.adjusted[element] = value[0];
  }
}

}  // namespace

cudaError_t LaunchWideFeedback(const SearchProblem& problem, cudaStream_t stream) {
  const WideFactor& factor = problem.wide_factor;
  const WideRows& wide = problem.wide_rows;
  Launcher launch(stream);
  launch(StartSums, wide.lanes / 2 / kSweepThreads * (factor.size / kChunk), kSweepThreads,
         problem);
  for (int64_t start = 0; start < factor.size; start += kStrip) {
    const int64_t next = start + kStrip;
    launch(RoundStrip, wide.lanes / kSweepThreads, kSweepThreads, problem, start);
    AddProducts({.sums = wide.sums + next * wide.lanes,
                 .left = factor.matrix + start * factor.size + next,
                 .right = wide.errors,
                 .rows = factor.size - next,
                 .columns = wide.lanes,
                 .left_stride = factor.size,
                 .stride = wide.lanes},
                launch);
  }
  launch(KeepTheBetterWay, problem.rows, kThreads, problem);
  return launch.error();
}

}  // namespace narrowcast::gpu::internal
