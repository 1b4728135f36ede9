// The SIMD kernels for the hot pairs: one source, compiled for each instruction set and chosen at
// run time.
#include <algorithm>
#include <array>
#include <cstring>

#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "narrowcast/kernels/cpu/tuned_casts.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.

#include "hwy/highway.h"
#include "narrowcast/kernels/cpu/block_writer-inl.h"
#include "narrowcast/kernels/cpu/lanes-inl.h"
#include "narrowcast/kernels/cpu/stochastic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::cpu::internal::HWY_NAMESPACE {
namespace {

using BlockKernel = Counts (*)(const Cast& cast, const uint8_t* input, uint8_t* output,
                               int64_t blocks);

template <DataType kFrom, DataType kTo, Rounding kRounding>
Counts ConvertBlocks(const Cast& cast, const uint8_t* input, uint8_t* output, int64_t blocks) {
  constexpr int kFromBits = kFormat<kFrom>.bits;
  constexpr int kToBits = kFormat<kTo>.bits;
  constexpr int64_t kOutputBytes = kBlockElements * kToBits / 8;
  const size_t lanes = hn::Lanes(kF32);
  BlockWriter::Scratch scratch;
  BlockWriter writer(scratch, output, blocks * kOutputBytes);
  LaneTally tally = ZeroTally();
  BlockWords random;
  for (int64_t done = 0; done < blocks; ++done) {
    if constexpr (kRounding == Rounding::kStochastic)
      random.Draw(cast.Skipping(done * kBlockElements));
    uint8_t* const block = writer.Begin();
    HWY_UNROLL(4)
    for (size_t i = 0; i < kBlockElements; i += lanes) {
      const uint8_t* const from = input + i * kFromBits / 8;
      uint8_t* const to = block + i * kToBits / 8;
      PrefetchAhead(from);
      if constexpr (kFrom == DataType::kInt32 && kTo == DataType::kBfloat16) {
        StoreFloats<kFrom, kTo, kRounding>(LoadInt32ForBfloat16(from), to, tally);
      } else if constexpr (kRounding == Rounding::kStochastic) {
        StoreFloats<kFrom, kTo, Rounding::kHalfEven>(
            PickNeighbour<kTo>(LoadFloats<kFrom>(from), random.At(i)), to, tally);
      } else {
        StoreFloats<kFrom, kTo, kRounding>(LoadFloats<kFrom>(from), to, tally);
      }
    }
    writer.End<kOutputBytes>();
    input += kBlockElements * kFromBits / 8;
  }
  return Sum(tally);
}

BlockKernel TunedKernel(const Cast& cast) {
  using enum Rounding;
  BlockKernel kernel = nullptr;
  if (cast.modes.rounding == kStochastic) {
    narrowcast::internal::VisitType(
        narrowcast::internal::StochasticTargets{}, cast.to,
        [&]<DataType kTo>() { kernel = ConvertBlocks<DataType::kFloat32, kTo, kStochastic>; });
    return kernel;
  }
  narrowcast::internal::VisitHotPair(cast.from, cast.to, [&]<DataType kFrom, DataType kTo>() {
    kernel = ConvertBlocks<kFrom, kTo, kHalfEven>;
    if constexpr (kFormat<kTo>.is_integer()) {
      if (cast.modes.rounding == kTowardZero) kernel = ConvertBlocks<kFrom, kTo, kTowardZero>;
      if (cast.modes.rounding == kHalfUp) kernel = ConvertBlocks<kFrom, kTo, kHalfUp>;
      if constexpr (kFrom == DataType::kFloat32) {
        if (cast.modes.rounding == kAddHalfFloor) kernel = ConvertBlocks<kFrom, kTo, kAddHalfFloor>;
      }
    }
  });
  return kernel;
}

}  // namespace
}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::cpu::internal {

namespace {

HWY_EXPORT(TunedKernel);

// Lane counts have 32 bits.
constexpr int64_t kMostBlocks = int64_t{1} << 20;

Counts ConvertTuned(const Cast& cast, const uint8_t* input, uint8_t* output, int64_t count) {
  const DefaultFloatEnvironment environment;
  const auto convert_blocks = HWY_DYNAMIC_DISPATCH(TunedKernel)(cast);
  Counts counts;
  Cast rest = cast;
  const auto advance = [&](int64_t elements) {
    rest.first_index += elements;
    input += ByteSize(cast.from, elements);
    output += ByteSize(cast.to, elements);
    count -= elements;
  };
  // Zeros fill the block up. They count as nothing, and give the padding of a packed output.
  const auto convert_part = [&](int64_t elements) {
    std::array<uint8_t, kBlockElements * sizeof(float)> from{};
    std::array<uint8_t, kBlockElements * sizeof(float)> to;
    std::memcpy(from.data(), input, ByteSize(cast.from, elements));
    counts += convert_blocks(rest, from.data(), to.data(), 1);
    std::memcpy(output, to.data(), ByteSize(cast.to, elements));
    advance(elements);
  };

  if (ByteSize(cast.to, count) >= kLargeOutputBytes) {
    const auto gap = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(output) % kCacheLineBytes);
    const int64_t head = gap * 8 / FormatOf(cast.to).bits;
    if (head * FormatOf(cast.from).bits % 8 == 0) convert_part(head);
  }
  while (count >= kBlockElements) {
    const int64_t blocks = std::min(count / kBlockElements, kMostBlocks);
    counts += convert_blocks(rest, input, output, blocks);
    advance(blocks * kBlockElements);
  }
  if (count > 0) convert_part(count);
  return counts;
}

}  // namespace

std::string_view SimdName() {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(targets & -targets);  // The best has the lowest bit.
}

CastKernel KernelFor(const Cast& cast) {
  return narrowcast::internal::IsTuned(cast) ? ConvertTuned : ConvertGeneral;
}

}  // namespace narrowcast::cpu::internal
#endif
