// Picks the tuned kernels that measure and quantize.
#include "narrowcast/kernels/cuda/device/quantize_kernels.cuh"

namespace narrowcast::gpu::internal {
namespace {

// For any types, rule and modes. Its second read of the block comes from the cache.
__global__ void __launch_bounds__(kMaxTeamThreads)
    QuantizeAnyByTeam(const __grid_constant__ ScaledProblem problem) {
  __shared__ uint32_t shared[2][kWarpSize];
  constexpr int kVectors = kQuantizeVectorsPerThread;
  const auto share = ShareOfThread<kVectors>(problem);
  Range range;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (share.present[i]) range.Merge(RangeByRule(problem, share.vectors[i]));
  }
  range.below = TeamMax(range.below, problem.vector_grid.team_shift, shared[0]);
  range.above = TeamMax(range.above, problem.vector_grid.team_shift, shared[1]);
  const ComputedScale computed = problem.recipe.Compute(range, GlobalScaleOrOne(ScalesOf(problem)));
  if (share.leads) problem.recipe.Store(ScalesOf(problem), share.block, computed);
  ReportTally(ConvertShareByRule<true, false>(problem, share, computed.block), problem);
}

template <DataType kFrom>
__global__ void __launch_bounds__(kThreads)
    MeasureTensor(const __grid_constant__ ScaledProblem problem) {
  __shared__ uint32_t shared[kWarpSize];
  const uint8_t* const input = InputOf(problem);
  Input<kFrom> loaded[kMeasureVectorsPerThread];
#pragma unroll
  for (int i = 0; i < kMeasureVectorsPerThread; ++i) {
    const uint32_t vector =
        min(OwnVector<kMeasureVectorsPerThread>(i), problem.vector_grid.vectors - 1);
    loaded[i] = LoadVector<Input<kFrom>>(input, vector, true);
  }
  uint32_t amax = 0;
#pragma unroll
  for (const Input<kFrom>& packed : loaded) {
    amax = max(amax, Amax<kFrom>(packed, LargestMagnitude<kFrom>(packed), ScaleRule::kAbsmax));
  }
  amax = TeamMax(amax, std::bit_width(uint32_t{kThreads - 1}), shared);
  if (threadIdx.x != 0) return;
  if (problem.measures_tensor) atomicMax(&RangesOf(problem)[0].above, amax);
  if (problem.measures_blocks) atomicMax(&RangesOf(problem)[1].above, amax);
}

struct MeasurePicker {
  TunedKernel& kernel;

  template <DataType kFrom>
  void operator()() const {
    kernel = MeasureTensor<kFrom>;
  }
};

struct ZeroPointPicker {
  QuantizeKernels& kernels;

  template <DataType kFrom>
  void operator()() const {
    kernels.given_scales =
        QuantizeByVector<kFrom, DataType::kInt4, GivenScales<true>, false, Extra::kZeroPoint>;
  }
};

}  // namespace

TunedKernel MeasureKernelFor(DataType type) {
  TunedKernel kernel = nullptr;
  VisitType(WideFloats{}, type, MeasurePicker{kernel});
  return kernel;
}

QuantizeKernels QuantizeKernelsFor(const Cast& cast, bool has_zero_points) {
  QuantizeKernels kernels{.team_per_block = QuantizeAnyByTeam};
  if (!has_zero_points) {
    PickSymmetricKernels<false>(cast, kernels);
  } else if (HasDefaultRules(cast) && cast.to == DataType::kInt4) {
    // This is the last step of a search for asymmetric int4.
    VisitType(WideFloats{}, cast.from, ZeroPointPicker{kernels});
  }
  return kernels;
}

}  // namespace narrowcast::gpu::internal
