// The kernels of a search: one prepares the importance, one chooses the scales, and one feeds the
// rounding errors back. The usual kernels then round, under scales that are given by then.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "narrowcast/kernels/cuda/device/segment.cuh"
#include "narrowcast/kernels/cuda/search_launch.h"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

constexpr int kFactorThreads = 1024;
constexpr int kFeedbackRows = 64;

// Exact under 2^22, and beyond that still far outside any bounds.
__device__ __forceinline__ float NearestInteger(float y) {
  return __fsub_rn(__fadd_rn(y, kRoundingAnchor), kRoundingAnchor);
}

// The nearest magnitude of float4_e2m1fn. Its step is half of max(1, the power of two below).
__device__ __forceinline__ float NearestE2m1(float magnitude) {
  const float held = fminf(magnitude, 6.0F);
  const float binade = __uint_as_float(__float_as_uint(fmaxf(held, 1)) & kInfinityBits);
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

__global__ void __launch_bounds__(kThreads)
    WeighColumns(const __grid_constant__ SearchProblem problem) {
  const int64_t column = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (column >= problem.search.columns) return;
  const Importance importance(problem.search, problem.scales.importance);
  problem.columns[column] = {importance.WeightOf(column, importance.LargestInBlock(column)),
                             sqrtf(importance.OfColumn(column))};
  if (problem.fault != nullptr && !HasFeedback(problem.search) &&
      importance.FaultAt(column, 0, 0) != Importance::Fault::kNone) {
    *problem.fault = 1;
  }
}

// A thread block for each window. A warp takes one column of its moments at a time.
__global__ void __launch_bounds__(kFactorThreads)
    FactorWindows(const __grid_constant__ SearchProblem problem) {
  constexpr int kWarps = kFactorThreads / kWarpSize;
  __shared__ float triangle[kMaxWindow * (kMaxWindow + 1) / 2];
  __shared__ float u[kMaxWindow];
  __shared__ float moment[kMaxWindow];
  __shared__ uint8_t order[kMaxWindow];
  const auto at = [&](int i, int j) -> float& { return triangle[j * (j + 1) / 2 + i]; };
  const Importance importance(problem.search, problem.scales.importance);
  const int64_t index = blockIdx.x;
  const int width = importance.WidthOf(index);
  const int own = threadIdx.x;
  const auto for_each_entry = [&](int columns, auto visit) {
    for (int j = own / kWarpSize; j < columns; j += kWarps) {
      for (int i = own % kWarpSize; i <= j; i += kWarpSize) visit(i, j);
    }
    __syncthreads();
  };

  for (int entry = own; problem.fault != nullptr && entry < width * width;
       entry += kFactorThreads) {
    if (importance.FaultAt(index, entry / width, entry % width) != Importance::Fault::kNone) {
      *problem.fault = 1;
    }
  }
  if (own < width) order[importance.RankOf(index, own)] = own;
  __syncthreads();
  const float largest = importance.Entry(index, order[0], order[0]);
  for_each_entry(width, [&](int i, int j) {
    at(i, j) = importance.Moment(index, order[i], order[j]) / largest;
  });
  float trace = 0;
  for (int j = 0; j < width; ++j) trace += at(j, j);
  const float damping = kDamping * (trace / static_cast<float>(width));
  __syncthreads();
  if (own < width) at(own, own) += damping;
  __syncthreads();

  bool sound = true;
  for (int k = width - 1; k >= 0 && sound; --k) {
    const float pivot = at(k, k);
    sound = pivot >= 0.5F * damping;
    if (own < k) {
      moment[own] = at(own, k);
      at(own, k) = u[own] = moment[own] / pivot;
    }
    __syncthreads();
    for_each_entry(k, [&](int i, int j) { at(i, j) -= u[i] * moment[j]; });
  }

  WindowFactor& factor = problem.factors[index];
  for (int entry = own; entry < kMaxWindow * kMaxWindow; entry += kFactorThreads) {
    const int j = entry / kMaxWindow;
    const int k = entry % kMaxWindow;
    factor.u[j][k] = sound && j < k && k < width ? at(j, k) : 0;
  }
  if (own >= width) return;
  factor.order[own] = order[own];
  factor.weight[own] = sound ? static_cast<double>(at(own, own)) * largest
                             : importance.Entry(index, order[own], order[own]);
}

// The best of some candidates, and its place in the order of the definition, where the plain scale
// is first. Only the plain scale's error may be NaN here, and then nothing displaces it.
struct Choice {
  float error = INFINITY;
  int place = 0;

  __device__ void Merge(const Choice& other) {
    if (other.error < error || (other.error == error && other.place < place)) *this = other;
  }
};

// A thread holds one run of a block in registers, and a block's threads are neighbours in a warp.
// kVariants is 0 for floats. kAlone says that a block is one run, which saves the shuffles.
template <int kVariants, bool kAlone = false>
__global__ void __launch_bounds__(kThreads)
    SearchScales(const __grid_constant__ SearchProblem problem) {
  constexpr int kSums = kVariants > 0 ? kVariants : 1;
  const Search& search = problem.search;
  const Candidates& candidates = problem.candidates;
  const int team = kAlone ? 1 : static_cast<int>(search.width) / kSearchRun;
  const int64_t row_runs = DivideUp(search.columns, search.width) * team;
  const int64_t run = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t row = run / row_runs;
  const int64_t column = (run - row * row_runs) * kSearchRun;
  const int count = row < problem.rows ? min(search.columns - column, int64_t{kSearchRun}) : 0;

  float units[kSearchRun];
  float weights[kSearchRun];
  Range range;
  const int64_t first_element = count > 0 ? row * search.columns + column : 0;
  LoadInputs(problem, [&](int i) { return first_element + (i < count ? i : 0); }, units);
#pragma unroll
  for (int i = 0; i < kSearchRun; ++i) {
    if (i >= count) units[i] = 0;
    weights[i] = i >= count ? 0 : search.window == 0 ? 1 : problem.columns[column + i].search;
    range.Merge(RangeOf(units[i], problem.recipe.rule()));
  }
  for (int gap = 1; gap < team; gap *= 2) {
    range.Merge({__shfl_xor_sync(kWholeWarp, range.below, gap),
                 __shfl_xor_sync(kWholeWarp, range.above, gap)});
  }
  const float global = GlobalScaleOrOne(problem.scales);
  const ComputedScale plain = problem.recipe.Compute(range, global);
#pragma unroll
  for (float& unit : units) {
    unit /= plain.block.scale;
    if (kVariants == 0) unit = fabsf(unit);
  }

  // Making a candidate and weighing its sums takes nearly as long as trying it on a run. So in each
  // round, every member does that for one candidate, and the whole team tries them all.
  const auto candidate = [&](int number) {
    return number == 0 ? plain : candidates.At(number - 1, plain, range, global);
  };
  const int member = static_cast<int>(threadIdx.x) & (team - 1);
  Choice best;
#pragma unroll 1
  for (int first = 0; first <= candidates.scales(); first += team) {
    const ComputedScale own = candidate(first + member);
    const float own_ratio = plain.block.scale / own.block.scale;
    Candidates::Bounds own_bounds[kSums];
    float own_sums[kSums];
#pragma unroll
    for (int variant = 0; variant < kSums; ++variant) {
      own_bounds[variant] = candidates.BoundsOf(candidates.Variant(own, variant).block);
      own_sums[variant] = INFINITY;
    }
#pragma unroll 1
    for (int owner = 0; owner < team && first + owner <= candidates.scales(); ++owner) {
      // For floats, the middle one is the plain one again.
      if (kVariants == 0 && first + owner - 1 == candidates.scales() / 2) continue;
      const auto of_owner = [&](float value) {
        return kAlone ? value : __shfl_sync(kWholeWarp, value, owner, team);
      };
      const float ratio = of_owner(own_ratio);
      Candidates::Bounds bounds[kSums];
      float sums[kSums] = {};
#pragma unroll
      for (int variant = 0; variant < kVariants; ++variant) {
        bounds[variant] = {of_owner(own_bounds[variant].lowest),
                           of_owner(own_bounds[variant].highest)};
      }
#pragma unroll
      for (int i = 0; i < kSearchRun; ++i) {
        const float y = units[i] * ratio;
        const float nearest = kVariants == 0 ? NearestE2m1(y) : NearestInteger(y);
#pragma unroll
        for (int variant = 0; variant < kSums; ++variant) {
          const float miss = (kVariants == 0 ? nearest : Held(nearest, bounds[variant])) - y;
          sums[variant] += miss * miss * weights[i];
        }
      }
      for (int gap = 1; gap < team; gap *= 2) {
#pragma unroll
        for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, gap);
      }
#pragma unroll
      for (int variant = 0; variant < kSums; ++variant) {
        if (member == owner) own_sums[variant] = sums[variant];
      }
    }
#pragma unroll
    for (int variant = 0; variant < kSums; ++variant) {
      const float error = own_sums[variant] / (own_ratio * own_ratio);
      if (first + member == 0 ? variant == 0 : error < best.error) {
        best = {error, (first + member) * kSums + variant};
      }
    }
  }
  for (int gap = 1; gap < team; gap *= 2) {
    best.Merge({__shfl_xor_sync(kWholeWarp, best.error, gap),
                __shfl_xor_sync(kWholeWarp, best.place, gap)});
  }
  if (row < problem.rows && member == 0) {
    problem.recipe.Store(problem.scales, run / team,
                         candidates.Variant(candidate(best.place / kSums), best.place % kSums));
  }
}

// A thread block takes one window of some rows, and a thread one row of that. Shared memory has the
// window column by column, in the order of rounding, with each value replaced by its error once it
// has been rounded. That is done twice: without feedback, and then with it.
__global__ void __launch_bounds__(kFeedbackRows)
    FeedErrorsBack(const __grid_constant__ SearchProblem problem) {
  // So many columns take in the earlier errors together, from registers.
  constexpr int kChunk = 16;
  constexpr int kChunkQuads = kChunk / kQuad;
  __shared__ float tile[kMaxWindow][kFeedbackRows + 1];
  __shared__ float4 chunk_u[kMaxWindow][kChunkQuads];
  __shared__ float scales[kMaxWindow / kSearchRun][kFeedbackRows];
  __shared__ int16_t zero_points[kMaxWindow / kSearchRun][kFeedbackRows];
  __shared__ uint8_t order[kMaxWindow];
  __shared__ uint8_t rank[kMaxWindow];
  const Search& search = problem.search;
  // Neighbouring thread blocks share a window, and so find its factor in the cache.
  const auto row_groups = static_cast<uint32_t>(DivideUp(problem.rows, kFeedbackRows));
  const int64_t index = blockIdx.x / row_groups;
  const int64_t top = int64_t{blockIdx.x % row_groups} * kFeedbackRows;
  const int64_t corner = top * search.columns + index * search.window;
  const int width = Importance(search, nullptr).WidthOf(index);
  const int rows = min(problem.rows - top, int64_t{kFeedbackRows});
  const int own = threadIdx.x;
  const int block_shift = __ffs(static_cast<int>(search.width)) - 1;
  const WindowFactor& factor = problem.factors[index];

  for (int k = own; k < width; k += kFeedbackRows) rank[order[k] = factor.order[k]] = k;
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
  for (int i = own; i < width; i += kFeedbackRows) {
    for (int first = 0; first < kFeedbackRows; first += 2 * kChunk) {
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
    constexpr bool kFeeds = decltype(feeds)::value;
    double noise = 0;
#pragma unroll 1
    for (int start = 0; start < width; start += kChunk) {
      __syncthreads();
#pragma unroll 8
      for (int quad = own; quad < (start + kChunk) * kChunkQuads; quad += kFeedbackRows) {
        chunk_u[quad / kChunkQuads][quad % kChunkQuads] =
            __ldg(reinterpret_cast<const float4*>(&factor.u[quad / kChunkQuads][start]) +
                  quad % kChunkQuads);
      }
      __syncthreads();
      float values[kChunk];
      const auto pass_on = [&](float error, int from, int first_taker) {
#pragma unroll
        for (int quad = first_taker / kQuad; quad < kChunkQuads; ++quad) {
          const float4 loaded = chunk_u[from][quad];
          const float u[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
          for (int i = 0; i < kQuad; ++i) {
            if (quad * kQuad + i >= first_taker) values[quad * kQuad + i] += error * u[i];
          }
        }
      };
#pragma unroll
      for (int i = 0; i < kChunk; ++i) values[i] = start + i < width ? tile[start + i][own] : 0;
#pragma unroll 8
      for (int j = 0; j < start; ++j) pass_on(tile[j][own], j, 0);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (start + i >= width) break;
        const int number = order[start + i] >> block_shift;
        const BlockScale block{scales[number][own], zero_points[number][own]};
        const float input = tile[start + i][own];
        const float value = kFeeds ? values[i] : input;
        const float scale = fabsf(block.scale);
        const float y = value / scale;
        const float nearest = problem.candidates.integers()
                                  ? Held(NearestInteger(y), problem.candidates.BoundsOf(block))
                                  : copysignf(NearestE2m1(fabsf(y)), y);
        const float restored = nearest * scale;
        float error = input - restored;
        if (!isfinite(error) || !isfinite(value)) error = 0;
        tile[start + i][own] = error;
        rounded[kFeeds][start + i] = value;
        const float miss =
            fabsf(restored) > problem.recipe.largest_finite() ? INFINITY : values[i] - restored;
        const double residual = isfinite(input) && isfinite(scale) ? miss : 0;
        noise += residual * residual * __ldg(&factor.weight[start + i]);
        pass_on(error, start + i, i + 1);
      }
    }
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
  for (int i = own; i < width; i += kFeedbackRows) {
#pragma unroll 8
    for (int row = 0; row < rows; ++row) {
      problem.adjusted[corner + row * search.columns + i] = tile[i][row];
    }
  }
}

using SearchKernel = void (*)(SearchProblem);

SearchKernel ScaleKernelFor(const SearchProblem& problem) {
  if (!problem.candidates.integers()) {
    return problem.search.width == kSearchRun ? SearchScales<0, true> : SearchScales<0>;
  }
  const int variants = problem.candidates.variants();
  return variants == 1 ? SearchScales<1> : variants == 2 ? SearchScales<2> : SearchScales<3>;
}

}  // namespace

cudaError_t LaunchSearch(const SearchProblem& problem, cudaStream_t stream) {
  const Search& search = problem.search;
  const int64_t windows = HasFeedback(search) ? WindowCount(search) : 0;
  const int64_t runs =
      problem.rows * DivideUp(search.columns, search.width) * (search.width / kSearchRun);
  cudaError_t error = cudaSuccess;
  const auto launch = [&](SearchKernel kernel, int64_t blocks, int threads) {
    if (error == cudaSuccess) error = Launch(kernel, blocks, threads, problem, stream);
  };
  launch(WeighColumns, search.window > 0 ? DivideUp(search.columns, kThreads) : 0, kThreads);
  launch(FactorWindows, windows, kFactorThreads);
  launch(ScaleKernelFor(problem), DivideUp(runs, kThreads), kThreads);
  launch(FeedErrorsBack, windows * DivideUp(problem.rows, kFeedbackRows), kFeedbackRows);
  return error;
}

}  // namespace narrowcast::gpu::internal
