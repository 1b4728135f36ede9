// The tuned quantize kernels. The fused ones hold a block in registers while they find its scale,
// so they read memory once.
#include "narrowcast/kernels/cuda/device/scaled_vectors.cuh"
#include "narrowcast/kernels/cuda/device/stochastic.cuh"

namespace narrowcast::gpu::internal {
namespace {

constexpr int kCount = kQuantizeVectorElements;
constexpr int kVectors = kQuantizeVectorsPerThread;

template <DataType kFrom>
using Input = Vector<kFrom, kCount>;

// The bits of the largest magnitude as a float32, counting NaN as larger than infinity.
template <DataType kFrom>
__device__ __forceinline__ uint32_t LargestMagnitude(const Input<kFrom>& packed) {
  constexpr uint32_t kMask = kFrom == DataType::kFloat32 ? kMagnitudeBits : 0x7FFF7FFF;
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < packed.kWords; i += 2) {
    const uint32_t a = packed.words[i] & kMask;
    const uint32_t b = packed.words[i + 1] & kMask;
    largest =
        kFrom == DataType::kFloat32 ? __vimax3_u32(largest, a, b) : __vimax3_u16x2(largest, a, b);
  }
  if constexpr (kFrom == DataType::kFloat32) return largest;
  const uint32_t top = max(largest << 16, largest & 0xFFFF0000);
  if constexpr (kFrom == DataType::kBfloat16) return top;
  return __float_as_uint(__high2float(BitCast<__half2>(top)));
}

// As LargestMagnitude, over the values that the rule sees.
template <DataType kFrom>
__device__ __forceinline__ uint32_t Amax(Input<kFrom> packed, uint32_t largest, ScaleRule rule) {
  if (largest < kInfinityBits || IsMx(rule)) [[likely]]
    return largest;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if ((packed.Get(i) & ~Traits<kFrom>::kSignBit) > Traits<kFrom>::kMaxCode) packed.Set(i, 0);
  }
  return LargestMagnitude<kFrom>(packed);
}

__device__ __forceinline__ Range RangeByRule(const ScaledProblem& problem, uint32_t vector) {
  const Format& from = DeviceFormatOf(problem.cast.from);
  Range range;
#pragma unroll 4
  for (int i = 0; i < kCount; ++i) {
    const uint64_t code = LoadCode(problem.input, from.bits, int64_t{vector} * kCount + i);
    range.Merge(RangeOf(ToFloat(from, code), problem.recipe.rule()));
  }
  return range;
}

// Gives every thread of a team the team's largest value. All threads must call it.
__device__ __forceinline__ uint32_t TeamMax(uint32_t value, uint32_t team_shift, uint32_t* shared) {
  if ((1U << team_shift) < kWarpSize) {
#pragma unroll 1
    for (uint32_t step = 1; step < 1U << team_shift; step *= 2) {
      value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
    }
    return value;
  }
  value = WarpMax(value);
  if ((1U << team_shift) == kWarpSize) return value;
  const uint32_t lane = threadIdx.x % kWarpSize;
  if (lane == 0) shared[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return WarpMax(lane < blockDim.x / kWarpSize ? shared[lane] : 0);
}

// Divides by one number many times. With r the correctly rounded reciprocal, correcting x * r once
// by its exact remainder gives the correctly rounded quotient (Markstein), as long as no step
// overflows or underflows. A quotient small enough for that rounds to zero in every target.
class Divider {
 public:
  __device__ Divider(float divisor, ScaleRule rule) : divisor_(divisor), power_of_two_(IsMx(rule)) {
    reciprocal_ =
        power_of_two_ ? __uint_as_float(0x7F000000 - __float_as_uint(divisor)) : 1 / divisor;
  }

  static __device__ bool Covers(uint32_t largest, float divisor) {
    return largest < __float_as_uint(0x1p60F) && fabsf(divisor) > 0x1p-60F &&
           fabsf(divisor) < 0x1p60F;
  }

  __device__ void Divide(float (&x)[kCount]) const {
    if (power_of_two_) {
#pragma unroll
      for (float& value : x) value *= reciprocal_;
      return;
    }
#pragma unroll
    for (float& value : x) {
      const float estimate = value * reciprocal_;
      // With the signs this way round, -0 stays -0.
      value = fmaf(-fmaf(divisor_, estimate, -value), reciprocal_, estimate);
    }
  }

  // No quotient of a magnitude up to `largest` is as large as this.
  __device__ float Bound(uint32_t largest) const {
    return __uint_as_float(largest) * fabsf(reciprocal_) * (1 + 0x1p-20F);
  }

 private:
  float divisor_;
  float reciprocal_;
  bool power_of_two_;
};

// What a kernel does to each quotient, besides rounding it half to even.
enum class Extra : uint8_t { kNone, kStochastic, kZeroPoint };

// These kernels are bound by instructions on the fastest memory, and under most rules few vectors
// overflow. So it looks for that only where `largest` allows it.
template <DataType kFrom, DataType kTo, Extra kExtra = Extra::kNone>
__device__ __forceinline__ void QuantizeVector(const ScaledProblem& problem,
                                               const Input<kFrom>& packed, uint32_t vector,
                                               uint32_t largest, const Divider& divider,
                                               Tally& tally, float zero_point = 0) {
  using To = Traits<kTo>;
  float x[kCount];
  Widen<kFrom>(packed, x);
  divider.Divide(x);
  if constexpr (kExtra == Extra::kStochastic) {
    PickNeighbours<kTo>(problem.cast, int64_t{vector} * kCount, x);
  } else if constexpr (kExtra == Extra::kZeroPoint) {
#pragma unroll
    for (float& value : x) value = rintf(value) + zero_point;
  }
  if constexpr (kTo == DataType::kFloat4E2m1fn) {  // Narrow deals with overflows up to 8.
    if (divider.Bound(largest) > 8) {
#pragma unroll
      for (float& value : x) value = copysignf(fminf(fabsf(value), 8), value);
    }
  } else if (kExtra == Extra::kZeroPoint ||
             divider.Bound(largest) > To::kLastBeforeOverflow + (To::kIsInteger ? 0.5F : 0)) {
    static_assert(kExtra != Extra::kStochastic, "that would overflow sooner");
#pragma unroll
    for (float& value : x) {
      if constexpr (To::kIsInteger) {
        const float whole = rintf(value);
        value = fminf(fmaxf(whole, -1 - To::kMaxValue), To::kMaxValue);
        tally.overflow += value != whole;
      } else {  // The conversion to 8 bits saturates by itself.
        tally.overflow += fabsf(value) > To::kLastBeforeOverflow;
      }
    }
  }
  Narrow<kTo, Rounding::kHalfEven, false, false>(x, tally).Store(
      problem.output + uint64_t{vector} * Vector<kTo, kCount>::kBytes);
}

// Zeros stay quick under the tiny scale that MX gives them.
__device__ __forceinline__ float DivisorFor(uint32_t largest, float scale) {
  return largest == 0 && scale < 1 ? 1 : scale;
}

// A team of threads, from one to a whole thread block, takes each block. These are one thread's
// vectors of it.
struct TeamShare {
  uint32_t block;
  bool leads;
  uint32_t vectors[kVectors];
  bool present[kVectors];
};

__device__ __forceinline__ TeamShare ShareOfThread(const ScaledProblem& problem) {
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
  TeamShare share{.block = block, .leads = member == 0 && rows > 0};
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

template <bool kAnyModes>
__device__ __forceinline__ Tally ConvertShareByRule(const ScaledProblem& problem,
                                                    const TeamShare& share, BlockScale scale) {
  Tally tally;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (share.present[i])
      tally += ConvertByRule<kAnyModes>(problem, share.vectors[i], kCount, scale);
  }
  return tally;
}

template <DataType kFrom, DataType kTo>
__global__ void __maxnreg__(kMaxRegisters)
    QuantizeByTeam(const __grid_constant__ ScaledProblem problem) {
  __shared__ uint32_t shared[kWarpSize];
  const TeamShare share = ShareOfThread(problem);
  Input<kFrom> loaded[kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    loaded[i] = LoadVector<Input<kFrom>>(problem.input, share.vectors[i], share.present[i]);
  }
  const float global = GlobalScaleOrOne(problem.scales);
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
  if (share.leads) problem.recipe.codec().Store(problem.scales.scale, share.block, computed.code);

  Tally tally;
  const float divisor = DivisorFor(largest, computed.block.scale);
  if (Divider::Covers(largest, divisor)) [[likely]] {
    const Divider divider(divisor, problem.recipe.rule());
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (share.present[i])
        QuantizeVector<kFrom, kTo>(problem, loaded[i], share.vectors[i], largest, divider, tally);
    }
  } else {
    tally = ConvertShareByRule<false>(problem, share, computed.block);
  }
  ReportTally(tally, problem.counts, nullptr);
}

// For any types, rule and modes. Its second read of the block comes from the cache.
__global__ void __launch_bounds__(kMaxTeamThreads)
    QuantizeAnyByTeam(const __grid_constant__ ScaledProblem problem) {
  __shared__ uint32_t shared[2][kWarpSize];
  const TeamShare share = ShareOfThread(problem);
  Range range;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (share.present[i]) range.Merge(RangeByRule(problem, share.vectors[i]));
  }
  range.below = TeamMax(range.below, problem.vector_grid.team_shift, shared[0]);
  range.above = TeamMax(range.above, problem.vector_grid.team_shift, shared[1]);
  const ComputedScale computed = problem.recipe.Compute(range, GlobalScaleOrOne(problem.scales));
  if (share.leads) problem.recipe.Store(problem.scales, share.block, computed);
  ReportTally(ConvertShareByRule<true>(problem, share, computed.block), problem.counts, nullptr);
}

// Takes the vectors in order, so that a warp's stores are whole sectors. Either their scales are
// given, or each block is the vector of one thread or, if team_shift is 1, of two neighbours.
template <DataType kFrom, DataType kTo, bool kOwnBlock, Extra kExtra = Extra::kNone>
__global__ void __maxnreg__(kMaxRegisters)
    QuantizeByVector(const __grid_constant__ ScaledProblem problem) {
  constexpr int kInOrder = VectorsInOrder(Traits<kFrom>::kBits);
  const VectorGrid& grid = problem.vector_grid;
  Input<kFrom> loaded[kInOrder];
#pragma unroll
  for (int i = 0; i < kInOrder; ++i) {
    loaded[i] = LoadVector<Input<kFrom>>(problem.input,
                                         min(OwnVector<kInOrder>(i), grid.vectors - 1), true);
  }
  const float global = GlobalScaleOrOne(problem.scales);
  const ComputedScale ceiling = kOwnBlock ? problem.recipe.Ceiling(global) : ComputedScale();
  Tally tally;
  uint32_t left_over = 0;
#pragma unroll
  for (int i = 0; i < kInOrder; ++i) {
    const uint32_t vector = OwnVector<kInOrder>(i);
    const uint32_t largest = LargestMagnitude<kFrom>(loaded[i]);
    uint32_t amax = Amax<kFrom>(loaded[i], largest, problem.recipe.rule());
    if (kOwnBlock && grid.team_shift != 0) amax = max(amax, __shfl_xor_sync(kWholeWarp, amax, 1));
    if (vector >= grid.vectors) continue;
    BlockScale block;
    if constexpr (kOwnBlock) {
      const ComputedScale computed = problem.recipe.ComputeSymmetric(amax, global, ceiling);
      // Both threads of a block store it, since either may need to read it back.
      problem.recipe.codec().Store(problem.scales.scale, vector >> grid.team_shift, computed.code);
      block = computed.block;
    } else if constexpr (kExtra == Extra::kZeroPoint) {
      block = problem.recipe.Load(problem.scales, BlockOfVector(grid, vector), global);
    } else {
      block.scale = problem.recipe.LoadScale(problem.scales, BlockOfVector(grid, vector), global);
    }
    const float divisor = DivisorFor(largest, block.scale);
    if (Divider::Covers(largest, divisor)) [[likely]] {
      QuantizeVector<kFrom, kTo, kExtra>(problem, loaded[i], vector, largest,
                                         Divider(divisor, problem.recipe.rule()), tally,
                                         static_cast<float>(block.zero_point));
    } else {
      left_over |= 1U << i;
    }
  }
  ReportTally(
      ConvertLeftOver<kInOrder, kExtra == Extra::kStochastic>(problem, left_over, kCount, tally),
      problem.counts, nullptr);
}

template <DataType kFrom>
__global__ void __launch_bounds__(kThreads)
    MeasureTensor(const __grid_constant__ ScaledProblem problem) {
  __shared__ uint32_t shared[kWarpSize];
  Input<kFrom> loaded[kMeasureVectorsPerThread];
#pragma unroll
  for (int i = 0; i < kMeasureVectorsPerThread; ++i) {
    const uint32_t vector =
        min(OwnVector<kMeasureVectorsPerThread>(i), problem.vector_grid.vectors - 1);
    loaded[i] = LoadVector<Input<kFrom>>(problem.input, vector, true);
  }
  uint32_t amax = 0;
#pragma unroll
  for (const Input<kFrom>& packed : loaded) {
    amax = max(amax, Amax<kFrom>(packed, LargestMagnitude<kFrom>(packed), ScaleRule::kAbsmax));
  }
  amax = TeamMax(amax, std::bit_width(uint32_t{kThreads - 1}), shared);
  if (threadIdx.x != 0) return;
  if (problem.measures_tensor) atomicMax(&problem.ranges[0].above, amax);
  if (problem.measures_blocks) atomicMax(&problem.ranges[1].above, amax);
}

struct KernelPicker {
  QuantizeKernels& kernels;

  template <DataType kFrom>
  void operator()() const {
    kernels.measure_tensor = MeasureTensor<kFrom>;
  }

  template <DataType kFrom, DataType kTo>
  void operator()() const {
    kernels.team_per_block = QuantizeByTeam<kFrom, kTo>;
    kernels.given_scales = QuantizeByVector<kFrom, kTo, false>;
    if constexpr (kTo == DataType::kFloat4E2m1fn || kTo == DataType::kFloat8E4m3fn)
      kernels.small_blocks = QuantizeByVector<kFrom, kTo, true>;
  }
};

struct StochasticPicker {
  QuantizeKernels& kernels;

  template <DataType kFrom>
  void operator()() const {
    kernels.small_blocks =
        QuantizeByVector<kFrom, DataType::kFloat4E2m1fn, true, Extra::kStochastic>;
  }
};

struct ZeroPointPicker {
  QuantizeKernels& kernels;

  template <DataType kFrom>
  void operator()() const {
    kernels.given_scales = QuantizeByVector<kFrom, DataType::kInt4, false, Extra::kZeroPoint>;
  }
};

}  // namespace

QuantizeKernels QuantizeKernelsFor(const Cast& cast, bool has_zero_points) {
  QuantizeKernels kernels{.team_per_block = QuantizeAnyByTeam};
  if (has_zero_points) {
    // This is the last step of a search for asymmetric int4.
    if (HasDefaultRules(cast) && cast.to == DataType::kInt4) {
      VisitType(WideFloats{}, cast.from, ZeroPointPicker{kernels});
    }
    return kernels;
  }
  VisitType(WideFloats{}, cast.from, KernelPicker{kernels});
  if (HasDefaultRules(cast)) {
    VisitPair(WideFloats{}, TunedNarrowTypes{}, cast.from, cast.to, KernelPicker{kernels});
  } else if (cast.modes.rounding == Rounding::kStochastic && cast.to == DataType::kFloat4E2m1fn &&
             HasDefaultRange(cast) && StartsOnQuad(cast)) {
    VisitType(WideFloats{}, cast.from, StochasticPicker{kernels});
  }
  return kernels;
}

}  // namespace narrowcast::gpu::internal
