// One kernel for each hot pair. A thread loads several vectors before it converts the first, to
// keep enough bytes in flight to fill the memory bus.
#include "narrowcast/kernels/cuda/device/codecs.cuh"
#include "narrowcast/kernels/cuda/device/segment.cuh"
#include "narrowcast/kernels/cuda/device/stochastic.cuh"

namespace narrowcast::gpu::internal {
namespace {

template <DataType kFrom, DataType kTo>
struct Tuning {
  // The wider side moves 16 bytes at a time.
  static constexpr int kVectorElements = 128 / std::max(Traits<kFrom>::kBits, Traits<kTo>::kBits);
  // On an H100, 2 beats 4 and 8 for every pair.
  static constexpr int kVectorsPerThread = 2;
  static constexpr int kSegmentElements = kThreads * kVectorsPerThread * kVectorElements;
  // A thread block adds to the counts with an atomic, and those of one address take turns. Where
  // most blocks have overflows, one for each segment holds an H200 to 88% of a copy.
  static constexpr int kSegmentsPerBlock = std::max(16 / Traits<kTo>::kBits, 1);
  static_assert(kSegmentElements >= kMinSegmentElements);
};

// `offset` is the vector's place in the segment.
template <DataType kFrom, DataType kTo, Rounding kRounding, int kCount>
__device__ __forceinline__ Vector<kTo, kCount> ConvertVector(const Vector<kFrom, kCount>& packed,
                                                             const Cast& cast, int offset,
                                                             Tally& tally) {
  constexpr bool kMayBeNan = Traits<kFrom>::kNanCode != 0;
  constexpr bool kMayOverflow = Traits<kFrom>::kMaxValue > Traits<kTo>::kMaxValue;
  float x[kCount];
  if constexpr (kFrom == DataType::kInt32 && kTo == DataType::kBfloat16) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = Int32ToOdd(static_cast<int32_t>(packed.words[i]));
  } else {
    Widen<kFrom>(packed, x);
  }
  constexpr bool kStochastic = kRounding == Rounding::kStochastic;
  if constexpr (kStochastic) PickNeighbours<kTo>(cast, offset, x);
  constexpr Rounding kLastStep = kStochastic ? Rounding::kHalfEven : kRounding;
  return Narrow<kTo, kLastStep, kMayBeNan, kMayOverflow>(x, tally);
}

template <DataType kFrom, DataType kTo, Rounding kRounding>
__device__ __forceinline__ Tally ConvertSegment(const Segment& segment) {
  using Tuned = Tuning<kFrom, kTo>;
  constexpr int kCount = Tuned::kVectorElements;
  using In = Vector<kFrom, kCount>;
  using Out = Vector<kTo, kCount>;
  const uint8_t* input = segment.input + threadIdx.x * In::kBytes;
  uint8_t* output = segment.output + threadIdx.x * Out::kBytes;
  const int count = static_cast<int>(segment.count);
  Tally tally;

  if (count == Tuned::kSegmentElements && In::IsAligned(segment.input) &&
      Out::IsAligned(segment.output)) {
    In loaded[Tuned::kVectorsPerThread];
#pragma unroll
    for (int i = 0; i < Tuned::kVectorsPerThread; ++i)
      loaded[i] = In::Load(input + i * kThreads * In::kBytes);
#pragma unroll
    for (int i = 0; i < Tuned::kVectorsPerThread; ++i) {
      ConvertVector<kFrom, kTo, kRounding>(loaded[i], segment.cast,
                                           (i * kThreads + threadIdx.x) * kCount, tally)
          .Store(output + i * kThreads * Out::kBytes);
    }
    return tally;
  }
#pragma unroll 1
  for (int left = count - static_cast<int>(threadIdx.x) * kCount; left > 0;
       left -= kThreads * kCount) {
    ConvertVector<kFrom, kTo, kRounding>(In::LoadSome(input, left), segment.cast, count - left,
                                         tally)
        .StoreSome(output, left);
    input += kThreads * In::kBytes;
    output += kThreads * Out::kBytes;
  }
  return tally;
}

// The mode is the same across a block, so branching on it costs no divergence.
template <DataType kFrom, DataType kTo>
__device__ __forceinline__ Tally ConvertInMode(const Segment& segment) {
  using enum Rounding;
  if constexpr (Traits<kTo>::kIsInteger) {
    if (segment.cast.modes.rounding == kTowardZero)
      return ConvertSegment<kFrom, kTo, kTowardZero>(segment);
    if (segment.cast.modes.rounding == kHalfUp) return ConvertSegment<kFrom, kTo, kHalfUp>(segment);
    if constexpr (kFrom == DataType::kFloat32) {
      if (segment.cast.modes.rounding == kAddHalfFloor)
        return ConvertSegment<kFrom, kTo, kAddHalfFloor>(segment);
    }
  }
  return ConvertSegment<kFrom, kTo, kHalfEven>(segment);
}

template <DataType kFrom, DataType kTo, bool kStochastic>
__global__ void __launch_bounds__(kThreads) ConvertTuned(const CastWork work) {
  Tally tally;
#pragma unroll 1
  for (int turn = 0; turn < work.segments_per_block; ++turn) {
    const Segment segment = SegmentOfBlock<Tuning<kFrom, kTo>::kSegmentElements>(
        work, Traits<kFrom>::kBits, Traits<kTo>::kBits, turn);
    if constexpr (kStochastic) {
      tally += ConvertSegment<kFrom, kTo, Rounding::kStochastic>(segment);
    } else {
      tally += ConvertInMode<kFrom, kTo>(segment);
    }
  }
  ReportTally(tally, work);
}

template <bool kStochastic>
struct KernelPicker {
  CastKernel& kernel;

  template <DataType kFrom, DataType kTo>
  void operator()() const {
    kernel = {.entry = ConvertTuned<kFrom, kTo, kStochastic>,
              .segment_elements = Tuning<kFrom, kTo>::kSegmentElements,
              .segments_per_block = Tuning<kFrom, kTo>::kSegmentsPerBlock};
  }
};

}  // namespace

CastKernel KernelFor(const Cast& cast) {
  CastKernel kernel = GeneralKernel();
  if (!IsTuned(cast)) return kernel;
  if (cast.modes.rounding != Rounding::kStochastic) {
    VisitHotPair(cast.from, cast.to, KernelPicker<false>{kernel});
  } else if (StartsOnQuad(cast)) {
    VisitPair(TypeList<DataType::kFloat32>{}, StochasticTargets{}, cast.from, cast.to,
              KernelPicker<true>{kernel});
  }
  return kernel;
}

}  // namespace narrowcast::gpu::internal
