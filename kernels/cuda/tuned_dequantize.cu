// A dequantize kernel for each tuned pair, whatever the blocks' shape.
#include "narrowcast/kernels/cuda/device/scaled_vectors.cuh"

namespace narrowcast::gpu::internal {
namespace {

template <DataType kFrom, DataType kTo>
__global__ void __maxnreg__(kMaxRegisters)
    DequantizeTuned(const __grid_constant__ ScaledProblem problem) {
  constexpr int kVectors = kDequantizeVectorsPerThread;
  constexpr int kCount = 128 / Traits<kTo>::kBits;
  using In = Vector<kFrom, kCount>;
  const VectorGrid& grid = problem.vector_grid;
  const uint8_t* const input = InputOf(problem);
  const Scales scales = ScalesOf(problem);
  In loaded[kVectors];
  uint32_t scale_codes[kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const uint32_t vector = min(OwnVector<kVectors>(i), grid.vectors - 1);
    loaded[i] = LoadVector<In>(input, vector, true);
    scale_codes[i] = problem.recipe.codec().LoadCode(scales.scale, BlockOfVector(grid, vector));
  }
  const float global = GlobalScaleOrOne(scales);

  Tally tally;
  uint32_t left_over = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const uint32_t vector = OwnVector<kVectors>(i);
    if (vector >= grid.vectors) break;
    const float scale = problem.recipe.codec().Decode(scale_codes[i]) * global;
    // Under this, no product overflows float32 or bfloat16.
    if (!(fabsf(scale) < 0x1p100F)) [[unlikely]] {
      left_over |= 1U << i;
      continue;
    }
    DequantizeVector<kFrom, kTo>(loaded[i], scale, tally)
        .Store(OutputOf(problem) + uint64_t{vector} * 16);
  }
  ReportTally(ConvertLeftOver<kVectors>(problem, left_over, kCount, tally), problem);
}

struct KernelPicker {
  TunedKernel& kernel;

  template <DataType kFrom, DataType kTo>
  void operator()() const {
    kernel = DequantizeTuned<kFrom, kTo>;
  }
};

}  // namespace

TunedKernel DequantizeKernelFor(const Cast& cast, bool has_zero_points) {
  TunedKernel kernel = nullptr;
  if (HasDefaultRules(cast) && !has_zero_points) {
    VisitPair(TunedNarrowTypes{}, WideFloats{}, cast.from, cast.to, KernelPicker{kernel});
  }
  return kernel;
}

}  // namespace narrowcast::gpu::internal
