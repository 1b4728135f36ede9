// The tuned quantize kernels. The fused ones hold a block in registers while they find its scale,
// so they read memory once. With kRestores, each stores dequantized values in place of the codes.
#pragma once

#include "narrowcast/kernels/cuda/device/quantize_steps.cuh"

namespace narrowcast::gpu::internal {

// A team of threads, from one to a whole thread block, takes each block. These are one thread's
// vectors of it.
template <int kVectors>
struct TeamShare {
  uint32_t block;
  bool leads;
  uint32_t vectors[kVectors];
  bool present[kVectors];
};

template <int kVectors>
__device__ __forceinline__ TeamShare<kVectors> ShareOfThread(const ScaledProblem& problem) {
  const VectorGrid& grid = problem.vector_grid;
  const uint32_t team = min(1U << grid.team_shift, blockDim.x);
  const uint32_t member = threadIdx.x & ((1U << grid.team_shift) - 1);
  const uint32_t block =
      blockIdx.x * max(blockDim.x >> grid.team_shift, 1U) + (threadIdx.x >> grid.team_shift);
  const uint32_t block_row = grid.blocks_across.Into(block);
  const uint32_t top = block_row * grid.block_rows.value();
  const uint32_t left =
      (block - block_row * grid.blocks_across.value()) * grid.block_columns.value();
  const uint32_t rows =
      block < problem.grid.blocks ? min(grid.block_rows.value(), grid.rows - top) : 0;
  TeamShare<kVectors> share{.block = block, .leads = member == 0 && rows > 0};
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const uint32_t place = member + i * team;
    const uint32_t down = grid.block_columns.Into(place);
    const uint32_t column = left + place - down * grid.block_columns.value();
    share.present[i] = down < rows && column < grid.columns.value();
    share.vectors[i] = (top + down) * grid.columns.value() + column;
  }
  return share;
}

template <bool kAnyModes, bool kRestores, int kVectors>
__device__ __forceinline__ Tally ConvertShareByRule(const ScaledProblem& problem,
                                                    const TeamShare<kVectors>& share,
                                                    BlockScale scale) {
  Tally tally;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (share.present[i])
      tally += ConvertByRule<kAnyModes, kRestores>(problem, share.vectors[i], kCount, scale);
  }
  return tally;
}

template <DataType kFrom, DataType kTo, int kVectors, bool kRestores>
__global__ void __maxnreg__(kMaxRegisters)
    QuantizeByTeam(const __grid_constant__ ScaledProblem problem) {
  __shared__ uint32_t shared[kWarpSize];
  const auto share = ShareOfThread<kVectors>(problem);
  const uint8_t* const input = InputOf(problem);
  Input<kFrom> loaded[kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    loaded[i] = LoadVector<Input<kFrom>>(input, share.vectors[i], share.present[i]);
  }
  const float global = GlobalScaleOrOne(ScalesOf(problem));
  uint32_t largest = 0;
  uint32_t amax = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const uint32_t own = LargestMagnitude<kFrom>(loaded[i]);
    largest = max(largest, own);
    amax = max(amax, Amax<kFrom>(loaded[i], own, problem.recipe.rule()));
  }
  const ComputedScale computed =
      problem.recipe.ComputeSymmetric(TeamMax(amax, problem.vector_grid.team_shift, shared), global,
                                      problem.recipe.Ceiling(global));
  if (share.leads)
    problem.recipe.codec().Store(StackedScalesOf(problem), share.block, computed.code);

  Tally tally;
  const float divisor = DivisorFor(largest, computed.block.scale);
  if (Divider::Covers(largest, divisor)) [[likely]] {
    const Divider divider(divisor, IsMx(problem.recipe.rule()));
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (share.present[i])
        QuantizeVector<kFrom, kTo, kRestores>(problem, loaded[i], share.vectors[i], largest,
                                              divider, computed.block, tally);
    }
  } else {
    tally = ConvertShareByRule<false, kRestores>(problem, share, computed.block);
  }
  ReportTally(tally, problem);
}

// The other kernels take the vectors in order, so that a warp's stores are whole sectors. These
// classes find the scale of each. `Find` returns false for a vector that needs the slow way, and
// `Prepare` then sees to it that its scale is stored.
struct VectorScale {
  BlockScale block;
  float divisor;
};

template <bool kZeroPoints>
class GivenScales {
 public:
  static constexpr bool kPowersOfTwo = false;

  explicit __device__ GivenScales(const ScaledProblem& problem)
      : scales_(ScalesOf(problem)), global_(GlobalScaleOrOne(scales_)) {}

  __device__ bool Find(const ScaledProblem& problem, uint32_t vector, uint32_t largest,
                       VectorScale& found) const {
    const uint32_t block = BlockOfVector(problem.vector_grid, vector);
    found.block = kZeroPoints ? problem.recipe.Load(scales_, block, global_)
                              : BlockScale{problem.recipe.LoadScale(scales_, block, global_)};
    found.divisor = DivisorFor(largest, found.block.scale);
    return Divider::Covers(largest, found.divisor);
  }
  static __device__ void Prepare(const ScaledProblem&, uint32_t) {}

 private:
  Scales scales_;
  float global_;
};

// A block is the vectors of two neighbouring threads.
class MxScales {
 public:
  static constexpr bool kPowersOfTwo = true;

  explicit __device__ MxScales(const ScaledProblem&) {}

  __device__ bool Find(const ScaledProblem& problem, uint32_t vector, uint32_t largest,
                       VectorScale& found) const {
    const uint32_t amax = max(largest, __shfl_xor_sync(kWholeWarp, largest, 1));
    const uint32_t code = problem.recipe.MxCode(amax, problem.recipe.unscaled_ceiling());
    // Both threads store it, since either may need to read it back.
    if (vector < problem.vector_grid.vectors) StackedScalesOf(problem)[vector / 2] = code;
    // The two codes that this misreads are not covered, unless the lowest is for zeros.
    found.block.scale = __uint_as_float(code << 23);
    found.divisor = DivisorFor(largest, found.block.scale);
    return Divider::Covers(largest, found.divisor);
  }
  static __device__ void Prepare(const ScaledProblem&, uint32_t) {}
};

// A block is one vector. ScaleRecipe's way, which serves every rule and type, would take over a
// third of this kernel's instructions.
class Nvfp4Scales {
 public:
  static constexpr bool kPowersOfTwo = false;

  explicit __device__ Nvfp4Scales(const ScaledProblem& problem)
      : global_(*ScalesOf(problem).global_scale),
        ceiling_(problem.recipe.Ceiling(global_).block.scale),
        over_highest_(Traits<DataType::kFloat4E2m1fn>::kMaxValue * global_, false),
        // Within these, a Divider covers every scale.
        limit_(global_ > 0x1p-50F && global_ < 0x1p50F ? Divider::kLimitBits : 0) {}

  __device__ bool Find(const ScaledProblem& problem, uint32_t vector, uint32_t largest,
                       VectorScale& found) const {
    constexpr DataType kType = DataType::kFloat8E4m3fn;
    constexpr float kLeast = 0x1p-9F;
    const float wanted = over_highest_.Quotient(__uint_as_float(largest));
    float pair[2] = {fminf(fmaxf(wanted, kLeast), ceiling_), 0};
    const Vector<kType, 2> code = NarrowToFloat<kType>(pair);
    Widen<kType>(code, pair);
    StackedScalesOf(problem)[vector] = code.words[0];
    found.divisor = found.block.scale = pair[0] * global_;
    return largest < limit_;
  }

  static __device__ __noinline__ void Prepare(const ScaledProblem& problem, uint32_t vector) {
    const Scales scales = ScalesOf(problem);
    problem.recipe.Store(
        scales, vector, problem.recipe.Compute(RangeByRule(problem, vector), *scales.global_scale));
  }

 private:
  float global_;
  float ceiling_;
  Divider over_highest_;
  uint32_t limit_;
};

template <DataType kFrom, DataType kTo, typename Finder, bool kRestores, Extra kExtra>
__global__ void __maxnreg__(kMaxRegisters)
    QuantizeByVector(const __grid_constant__ ScaledProblem problem) {
  constexpr int kInOrder = VectorsInOrder(Traits<kFrom>::kBits);
  const uint32_t vectors = problem.vector_grid.vectors;
  const uint8_t* const input = InputOf(problem);
  Input<kFrom> loaded[kInOrder];
#pragma unroll
  for (int i = 0; i < kInOrder; ++i) {
    loaded[i] = LoadVector<Input<kFrom>>(input, min(OwnVector<kInOrder>(i), vectors - 1), true);
  }
  const Finder finder(problem);
  Tally tally;
  uint32_t left_over = 0;
#pragma unroll
  for (int i = 0; i < kInOrder; ++i) {
    const uint32_t vector = OwnVector<kInOrder>(i);
    // Only the MX finder needs its neighbours.
    if (!Finder::kPowersOfTwo && vector >= vectors) break;
    const uint32_t largest = LargestMagnitude<kFrom>(loaded[i]);
    VectorScale scale;
    const bool quick = finder.Find(problem, vector, largest, scale);
    if (vector >= vectors) continue;
    if (quick) [[likely]] {
      QuantizeVector<kFrom, kTo, kRestores, kExtra>(problem, loaded[i], vector, largest,
                                                    Divider(scale.divisor, Finder::kPowersOfTwo),
                                                    scale.block, tally);
    } else {
      left_over |= 1U << i;
    }
  }
#pragma unroll 1
  for (uint32_t rest = left_over; rest != 0; rest &= rest - 1) {
    Finder::Prepare(problem, OwnVector<kInOrder>(__ffs(rest) - 1));
  }
  ReportTally(ConvertLeftOver<kInOrder, kExtra == Extra::kStochastic, kRestores>(problem, left_over,
                                                                                 kCount, tally),
              problem);
}

template <bool kRestores, Extra kExtra>
struct QuantizePicker {
  QuantizeKernels& kernels;

  template <DataType kFrom, DataType kTo = DataType::kFloat4E2m1fn>
  void operator()() const {
    if constexpr (kExtra == Extra::kNone) {
      kernels.team_per_block = QuantizeByTeam<kFrom, kTo, kQuantizeVectorsPerThread, kRestores>;
      if constexpr (Traits<kFrom>::kBits == 16) {
        kernels.large_blocks = QuantizeByTeam<kFrom, kTo, kLargeBlockVectorsPerThread, kRestores>;
      }
      kernels.given_scales = QuantizeByVector<kFrom, kTo, GivenScales<false>, kRestores, kExtra>;
    }
    if constexpr (kTo == DataType::kFloat4E2m1fn) {
      kernels.nvfp4 = QuantizeByVector<kFrom, kTo, Nvfp4Scales, kRestores, kExtra>;
    }
    if constexpr (kTo == DataType::kFloat4E2m1fn || kTo == DataType::kFloat8E4m3fn) {
      kernels.mx = QuantizeByVector<kFrom, kTo, MxScales, kRestores, kExtra>;
    }
  }
};

// Sets those that a cast with no zero points has.
template <bool kRestores>
void PickSymmetricKernels(const Cast& cast, QuantizeKernels& kernels) {
  if (HasDefaultRules(cast)) {
    VisitPair(WideFloats{}, TunedNarrowTypes{}, cast.from, cast.to,
              QuantizePicker<kRestores, Extra::kNone>{kernels});
  } else if (cast.modes.rounding == Rounding::kStochastic && cast.to == DataType::kFloat4E2m1fn &&
             HasDefaultRange(cast) && StartsOnQuad(cast)) {
    VisitType(WideFloats{}, cast.from, QuantizePicker<kRestores, Extra::kStochastic>{kernels});
  }
}

}  // namespace narrowcast::gpu::internal
