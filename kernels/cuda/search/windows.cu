// Feedback within windows that fit in shared memory.
#include <type_traits>

#include "narrowcast/kernels/cuda/search/triangle.cuh"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

// A thread block for each window.
__global__ void __launch_bounds__(kTriangleThreads)
    FactorWindows(const __grid_constant__ SearchProblem problem) {
  __shared__ float diagonal[kMaxWindow];
  __shared__ uint8_t order[kMaxWindow];
  const Importance importance(problem.search, problem.scales.importance);
  const int64_t index = blockIdx.x;
  const int width = importance.WidthOf(index);
  const int own = threadIdx.x;

  for (int entry = own; problem.fault != nullptr && entry < width * width;
       entry += kTriangleThreads) {
    if (importance.FaultAt(index, entry / width, entry % width) != Importance::Fault::kNone) {
      *problem.fault = 1;
    }
  }
  if (own < width) order[importance.RankOf(index, own)] = own;
  __syncthreads();
  const float largest = importance.Entry(index, order[0], order[0]);
  Triangle triangle;
  triangle.ForEachEntry(width, [&](int i, int j, float& entry) {
    entry = importance.Moment(index, order[i], order[j]) / largest;
    if (i == j) diagonal[j] = entry;
  });
  WindowFactor& factor = problem.factors[index];
  for (int entry = own; entry < kMaxWindow * kMaxWindow; entry += kTriangleThreads) {
    factor.u[entry / kMaxWindow][entry % kMaxWindow] = 0;
  }
  __syncthreads();
  const float damping = DampingOf(width, [&](int j) { return diagonal[j]; });
  triangle.ForEachEntry(width, [&](int i, int j, float& entry) {
    if (i == j) entry += damping;
  });
  const bool sound = triangle.Eliminate<false>(width, damping, [](int, int, float) {});
  triangle.ForEachEntry(width, [&](int i, int j, float entry) {
    if (i < j && sound) factor.u[i][j] = entry;
    if (i < j) return;
    factor.order[j] = order[j];
    factor.weight[j] =
        sound ? static_cast<double>(entry) * largest : importance.Entry(index, order[j], order[j]);
  });
}

// A thread block takes one window of some rows, and a thread one row of that. Shared memory has the
// window column by column, in the order of rounding, with each value replaced by its error once it
// has been rounded. That is done twice: without feedback, and then with it.
__global__ void __launch_bounds__(kSweepThreads)
    FeedErrorsBack(const __grid_constant__ SearchProblem problem) {
  constexpr int kRows = kSweepThreads;
  __shared__ SweepMemory memory;
  __shared__ float scales[kMaxWindow / kSearchRun][kRows];
  __shared__ int16_t zero_points[kMaxWindow / kSearchRun][kRows];
  __shared__ uint8_t order[kMaxWindow];
  __shared__ uint8_t rank[kMaxWindow];
  auto& tile = memory.passed;
  const Search& search = problem.search;
  // Neighbouring thread blocks share a window, and so find its factor in the cache.
  const auto row_groups = static_cast<uint32_t>(DivideUp(problem.rows, kRows));
  const int64_t index = blockIdx.x / row_groups;
  const int64_t top = int64_t{blockIdx.x % row_groups} * kRows;
  const int64_t corner = top * search.columns + index * search.window;
  const int width = Importance(search, nullptr).WidthOf(index);
  const int rows = min(problem.rows - top, int64_t{kRows});
  const int own = threadIdx.x;
  const int block_shift = __ffs(static_cast<int>(search.width)) - 1;
  const WindowFactor& factor = problem.factors[index];

  for (int k = own; k < width; k += kRows) rank[order[k] = factor.order[k]] = k;
  // A thread with no row repeats the last, so that it can join the barriers.
  const int64_t first_block = (top + min(own, rows - 1)) * DivideUp(search.columns, search.width) +
                              (index * search.window >> block_shift);
  for (int i = 0; i << block_shift < width; ++i) {
    const BlockScale block =
        problem.recipe.Load(problem.scales, first_block + i, GlobalScaleOrOne(problem.scales));
    scales[i][own] = block.scale;
    zero_points[i][own] = static_cast<int16_t>(block.zero_point);
  }
  __syncthreads();
  for (int i = own; i < width; i += kRows) {
    for (int first = 0; first < kRows; first += 2 * kChunk) {
      float loaded[2 * kChunk];
      LoadInputs(
          problem,
          [&](int row) { return corner + min(first + row, rows - 1) * search.columns + i; },
          loaded);
#pragma unroll
      for (int row = 0; row < 2 * kChunk; ++row) tile[rank[i]][first + row] = loaded[row];
    }
  }

  // What each way rounds. In local memory, where a warp's stores are neighbours.
  float rounded[2][kMaxWindow];
  const auto round_window = [&](auto feeds) {
    double noise = 0;
    Sweep<false>(
        memory, factor.u[0], kMaxWindow, width,
        [&](int start, float (&sums)[kChunk]) {
#pragma unroll
          for (int i = 0; i < kChunk; ++i) sums[i] = start + i < width ? tile[start + i][own] : 0;
        },
        [&](int start, int i, float sum) {
          constexpr bool kFeeds = decltype(feeds)::value;
          const int k = start + i;
          const int number = order[k] >> block_shift;
          const float input = tile[k][own];
          const float value = rounded[kFeeds][k] = kFeeds ? sum : input;
          return RoundColumn(problem, {scales[number][own], zero_points[number][own]}, input, sum,
                             value, __ldg(&factor.weight[k]), noise);
        });
    return noise;
  };
  const double alone = round_window(std::false_type());
#pragma unroll 16
  for (int k = 0; k < width; ++k) tile[k][own] = rounded[0][k];
  const double fed = round_window(std::true_type());
  const bool gains = fed < alone;
  if (own < rows) {
    problem.window_noise[(top + own) * WindowCount(search) + index] =
        static_cast<float>(sqrt(gains ? fed : alone));
  }

  // Back through shared memory, so that the stores to global memory run along its rows.
#pragma unroll 16
  for (int k = 0; k < width; ++k) tile[order[k]][own] = rounded[gains][k];
  __syncthreads();
  for (int i = own; i < width; i += kRows) {
#pragma unroll 8
    for (int row = 0; row < rows; ++row) {
      problem.adjusted[corner + row * search.columns + i] = tile[i][row];
    }
  }
}

}  // namespace

cudaError_t LaunchWindowFeedback(const SearchProblem& problem, cudaStream_t stream) {
  const int64_t windows = WindowCount(problem.search);
  Launcher launch(stream);
  launch(FactorWindows, windows, kTriangleThreads, problem);
  launch(FeedErrorsBack, windows * DivideUp(problem.rows, kSweepThreads), kSweepThreads, problem);
  return launch.error();
}

}  // namespace narrowcast::gpu::internal
