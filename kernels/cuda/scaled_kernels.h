// The scaled kernels' entry points and sizes, for the planner.
#pragma once

#include "narrowcast/kernels/cuda/scaled_launch.h"

namespace narrowcast::gpu::internal {

// One problem, or else the two tables.
struct ScaledWork {
  ScaledProblem problem;
  const ScaledProblem* problems = nullptr;
  const ScaledRow* rows = nullptr;
};

// What the general kernel holds in shared memory.
inline constexpr int kScaledSegmentElements = 8192;
inline constexpr int kScaledSegmentBlocks = 1024;

using GeneralStageKernel = void (*)(ScaledWork);
GeneralStageKernel GeneralKernelFor(Stage stage);

inline constexpr int kQuantizeVectorElements = 16;
inline constexpr int kQuantizeVectorsPerThread = 2;
inline constexpr int kLargeBlockVectorsPerThread = 4;
// For each thread of a kernel that takes vectors in order: as many as fill half of its registers.
constexpr int VectorsInOrder(int input_bits) { return 64 / input_bits; }
inline constexpr int kMeasureVectorsPerThread = 4;
inline constexpr int kDequantizeVectorsPerThread = 8;
// With fewer, the MX kernels spill and lose a tenth of their speed on an H100.
inline constexpr int kMaxRegisters = 64;
inline constexpr int kMaxTeamThreads = 1024;

// What takes a quantize's codes back to its input's type, under the default rules.
constexpr Cast RestoringCast(const Format& wide, const Format& narrow) {
  return {narrow.type, wide.type, {Rounding::kHalfEven, DefaultOverflow(wide)}};
}

// A kernel is null where the cast has none.
using TunedKernel = void (*)(ScaledProblem);
struct QuantizeKernels {
  TunedKernel team_per_block = nullptr;
  TunedKernel large_blocks = nullptr;  // The same with kLargeBlockVectorsPerThread.
  TunedKernel nvfp4 = nullptr;         // For blocks of one vector.
  TunedKernel mx = nullptr;            // For blocks of two in a row.
  TunedKernel given_scales = nullptr;
};
QuantizeKernels QuantizeKernelsFor(const Cast& cast, bool has_zero_points);
QuantizeKernels RestoreKernelsFor(const Cast& cast, bool has_zero_points);
// It finds the largest finite magnitude.
TunedKernel MeasureKernelFor(DataType type);
TunedKernel DequantizeKernelFor(const Cast& cast, bool has_zero_points);

}  // namespace narrowcast::gpu::internal
