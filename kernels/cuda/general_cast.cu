// The one kernel that serves every cast. It moves a segment through shared memory, so that global
// memory sees wide, coalesced accesses whatever the width of an element.
#include "narrowcast/kernels/cuda/device/formats.cuh"
#include "narrowcast/kernels/cuda/device/segment.cuh"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/rules/random_words.h"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

constexpr int kSegmentElements = kMinSegmentElements;

__device__ __forceinline__ void CopyAsBlock(uint8_t* to, const uint8_t* from, int bytes) {
  const bool aligned =
      (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 == 0;
  const int vectors = aligned ? bytes / 16 : 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
  }
#pragma unroll 1
  for (int i = vectors * 16 + threadIdx.x; i < bytes; i += kThreads) to[i] = from[i];
}

// Each branch on a format's kind is taken here, once a segment, and not once an element. kBool
// stands for any kind, and only then may the rounding be stochastic: Philox's code and registers
// would cost the other modes a third of their speed.
template <FormatKind kFromKind, FormatKind kToKind>
__device__ __forceinline__ Tally ConvertShared(Format from, Format to, const Cast& cast,
                                               const uint8_t* input, uint8_t* output, int count) {
  constexpr bool kAny = kFromKind == FormatKind::kBool;
  if constexpr (!kAny) {
    from.kind = kFromKind;
    to.kind = kToKind;
  }
  CastRule rule(from, to, cast.modes);
  if constexpr (!kAny) rule.RuleOutChance();
  RandomWords random(cast);
  Tally tally;
  const auto code_of = [&](uint32_t i) {
    return rule.Apply(LoadCode(input, from.bits, i), tally, kAny ? random[i] : 0);
  };
  if (to.bits == 64) {  // Quads this wide would collide in shared memory's banks.
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < count; i += kThreads) {
      StoreWord<uint64_t>(output, i, code_of(i));
    }
    return tally;
  }
#pragma unroll 1
  for (int first = threadIdx.x * kQuad; first < count; first += kThreads * kQuad) {
    if (first + kQuad <= count) {
      StoreQuad(output, to.bits, static_cast<uint32_t>(first), kQuad, code_of);
    } else {
      StoreQuad(output, to.bits, static_cast<uint32_t>(first), count - first, code_of);
    }
  }
  return tally;
}

// Four blocks to a multiprocessor beat three, although a few registers then spill.
__global__ void __launch_bounds__(kThreads, 4) ConvertGeneral(const CastWork work) {
  __shared__ alignas(16) uint8_t input[kSegmentElements * sizeof(uint64_t)];
  __shared__ alignas(16) uint8_t output[kSegmentElements * sizeof(uint64_t)];
  const bool tensor = work.table == nullptr;
  const Segment segment =
      SegmentOfBlock<kSegmentElements>(work, tensor ? DeviceFormatOf(work.cast.from).bits : 0,
                                       tensor ? DeviceFormatOf(work.cast.to).bits : 0);
  const Format& from = DeviceFormatOf(segment.cast.from);
  const Format& to = DeviceFormatOf(segment.cast.to);
  const int count = static_cast<int>(segment.count);

  CopyAsBlock(input, segment.input, (count * from.bits + 7) / 8);
  __syncthreads();
  using enum FormatKind;
  Tally tally;
  const FormatKind from_kind =
      segment.cast.modes.rounding == Rounding::kStochastic ? kBool : from.kind;
  if (from_kind == kFloat && to.kind == kFloat) {
    tally = ConvertShared<kFloat, kFloat>(from, to, segment.cast, input, output, count);
  } else if (from_kind == kFloat && to.kind == kInteger) {
    tally = ConvertShared<kFloat, kInteger>(from, to, segment.cast, input, output, count);
  } else if (from_kind == kInteger && to.kind == kFloat) {
    tally = ConvertShared<kInteger, kFloat>(from, to, segment.cast, input, output, count);
  } else if (from_kind == kInteger && to.kind == kInteger) {
    tally = ConvertShared<kInteger, kInteger>(from, to, segment.cast, input, output, count);
  } else {
    tally = ConvertShared<kBool, kBool>(from, to, segment.cast, input, output, count);
  }
  __syncthreads();
  CopyAsBlock(segment.output, output, (count * to.bits + 7) / 8);
  ReportTally(tally, work);
}

}  // namespace

CastKernel GeneralKernel() {
  return {.entry = ConvertGeneral, .segment_elements = kSegmentElements};
}

}  // namespace narrowcast::gpu::internal
