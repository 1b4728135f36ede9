// What the tuned quantize and dequantize kernels share.
#pragma once

#include "narrowcast/kernels/cuda/device/codecs.cuh"
#include "narrowcast/kernels/cuda/device/formats.cuh"
#include "narrowcast/kernels/cuda/device/member.cuh"
#include "narrowcast/kernels/cuda/scaled_kernels.h"
#include "narrowcast/kernels/rules/scaled_rule.h"

namespace narrowcast::gpu::internal {

using TunedNarrowTypes = TypeList<DataType::kInt8, DataType::kFloat8E4m3fn, DataType::kFloat8E5m2,
                                  DataType::kInt4, DataType::kFloat4E2m1fn>;

// Whether the tuned kernels round and overflow as `cast` asks.
constexpr bool HasDefaultRules(const Cast& cast) {
  return cast.modes.rounding == Rounding::kHalfEven && HasDefaultRange(cast);
}

// This thread's i-th vector, in a kernel that takes the vectors in order.
template <int kVectorsPerThread>
__device__ __forceinline__ uint32_t OwnVector(int i) {
  return (blockIdx.x * kVectorsPerThread + i) * kThreads + threadIdx.x;
}

__device__ __forceinline__ uint32_t BlockOfVector(const VectorGrid& grid, uint32_t vector) {
  if (grid.rows == 1) return grid.block_columns.Into(vector);
  const uint32_t row = grid.columns.Into(vector);
  return grid.block_rows.Into(row) * grid.blocks_across.value() +
         grid.block_columns.Into(vector - row * grid.columns.value());
}

template <typename Vector>
__device__ __forceinline__ Vector LoadVector(const uint8_t* input, uint32_t vector, bool present) {
  return present ? Vector::Load(input + uint64_t{vector} * Vector::kBytes) : Vector{};
}

// The scale's magnitude must be under 2^100, so that no product overflows float32 or bfloat16.
template <DataType kFrom, DataType kTo, int kCount>
__device__ __forceinline__ Vector<kTo, kCount> DequantizeVector(const Vector<kFrom, kCount>& codes,
                                                                float scale, Tally& tally) {
  float x[kCount];
  Widen<kFrom>(codes, x);
#pragma unroll
  for (float& value : x) value *= scale;
  return Narrow<kTo, Rounding::kHalfEven, Traits<kFrom>::kNanCode != 0, kTo == DataType::kFloat16>(
      x, tally);
}

// Converts one vector by the definition. It takes the rare values that the quick ways cannot.
// Unless kAnyModes, the cast must have the default rules. The code for the others takes registers,
// for which a caller spills in its quick way too, and loses 5 to 15 points on an H200.
// With kRestores, it stores the dequantized values in place of the codes.
template <bool kAnyModes, bool kRestores = false>
static __device__ __noinline__ Tally ConvertByRule(const ScaledProblem& problem, uint32_t vector,
                                                   int width, BlockScale scale) {
  constexpr Format kFloat32 = kFormat<DataType::kFloat32>;
  const Format& from = DeviceFormatOf(problem.cast.from);
  const Format& to = DeviceFormatOf(problem.cast.to);
  const Cast cast =
      kAnyModes ? problem.cast
                : Cast{from.type, to.type, Rounding::kHalfEven, problem.cast.modes.overflow};
  const ScaledRule rule(from, kFloat32, to, cast);
  const uint64_t quads = uint64_t{vector} * (width / kQuad);
  const uint8_t* input = InputOf(problem) + quads * (from.bits / 2);
  const int output_bits = kRestores ? from.bits : to.bits;
  uint8_t* output = OutputOf(problem) + quads * (output_bits / 2);
  RandomWords random(cast.Skipping(int64_t{vector} * width));
  Tally tally;
#pragma unroll 1
  for (int first = 0; first < width; first += kQuad) {
    // A count that the compiler cannot see keeps this loop rolled, and its registers few.
    StoreQuad(output, output_bits, first, min(kQuad, width - first), [&](int i) {
      const uint64_t code =
          rule.Apply(ToFloat(from, LoadCode(input, from.bits, i)), scale, tally, random[i]);
      if constexpr (!kRestores) return code;
      Tally unreported;
      return ScaledRule(to, kFloat32, from, RestoringCast(from, to))
          .Apply(ToFloat(to, code), scale, unreported, 0);
    });
  }
  return tally;
}

// Converts those of this thread's vectors whose bits are set in `left_over`. A call costs
// registers, so a kernel saves these for last, when it holds nothing else.
template <int kVectorsPerThread, bool kAnyModes = false, bool kRestores = false>
__device__ __forceinline__ Tally ConvertLeftOver(const ScaledProblem& problem, uint32_t left_over,
                                                 int width, Tally tally) {
#pragma unroll 1
  for (; left_over != 0; left_over &= left_over - 1) {
    const uint32_t vector = OwnVector<kVectorsPerThread>(__ffs(left_over) - 1);
    const BlockScale scale =
        problem.recipe.Load(ScalesOf(problem), BlockOfVector(problem.vector_grid, vector),
                            GlobalScaleOrOne(ScalesOf(problem)));
    tally += ConvertByRule<kAnyModes, kRestores>(problem, vector, width, scale);
  }
  return tally;
}

}  // namespace narrowcast::gpu::internal
