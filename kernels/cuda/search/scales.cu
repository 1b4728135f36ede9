// One kernel prepares the importance, and one chooses the scales.
#include "narrowcast/kernels/cuda/search/steps.cuh"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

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

using SearchKernel = void (*)(SearchProblem);

SearchKernel ScaleKernelFor(const SearchProblem& problem) {
  if (!problem.candidates.integers()) {
    return problem.search.width == kSearchRun ? SearchScales<0, true> : SearchScales<0>;
  }
  const int variants = problem.candidates.variants();
  return variants == 1 ? SearchScales<1> : variants == 2 ? SearchScales<2> : SearchScales<3>;
}

}  // namespace

cudaError_t LaunchScaleSearch(const SearchProblem& problem, cudaStream_t stream) {
  const Search& search = problem.search;
  const int64_t runs =
      problem.rows * DivideUp(search.columns, search.width) * (search.width / kSearchRun);
  Launcher launch(stream);
  launch(WeighColumns, search.window > 0 ? DivideUp(search.columns, kThreads) : 0, kThreads,
         problem);
  launch(ScaleKernelFor(problem), DivideUp(runs, kThreads), kThreads, problem);
  return launch.error();
}

}  // namespace narrowcast::gpu::internal
