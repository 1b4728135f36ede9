// Plans and launches the CUDA kernels of a resolved scaled cast.
//
// There are up to three stages: measure the ranges that do not fit on chip, turn them into scales,
// and convert. When blocks do fit, the last stage finds their scales itself and is the only one.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <bit>
#include <cstdint>

#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/kernels/rules/scale_rule.h"

namespace narrowcast::gpu::internal {

using narrowcast::internal::Range;
using narrowcast::internal::ScaleRecipe;

// Divides numbers under 2^31 by a multiplication and a shift.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(static_cast<uint32_t>(value)),
        shift_(std::bit_width(value_ - 1)),
        factor_(static_cast<uint32_t>(((uint64_t{1} << (31 + shift_)) + value_ - 1) / value_)) {}

  constexpr uint32_t value() const { return value_; }
  constexpr uint32_t Into(uint32_t number) const {
    return static_cast<uint32_t>(uint64_t{2 * number} * factor_ >> 32U) >> shift_;
  }

 private:
  uint32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t factor_ = 0;
};

// A grid of rank 1 or 2 as the tuned kernels see it: a matrix of vectors.
struct VectorGrid {
  uint32_t vectors = 0;
  uint32_t rows = 0;
  Divisor columns;
  Divisor block_rows;
  Divisor block_columns;
  Divisor blocks_across;
  uint32_t team_shift =
      0;  // A block's threads lie in one warp, 2^this of them; or fill the thread block.
};

// In a group, its pointers are the first member's. device/member.cuh finds a thread block's own.
struct ScaledProblem {
  const uint8_t* input = nullptr;
  uint8_t* output = nullptr;
  Scales scales;
  Counts* counts = nullptr;
  Range* ranges = nullptr;  // Zeroed scratch: the tensor's range, then each block's.
  Group group;
  int64_t output_bytes = 0;
  int64_t scale_bytes = 0;
  int64_t range_count = 0;
  Cast cast;
  ScaleRecipe recipe;
  BlockGrid grid;
  VectorGrid vector_grid;
  int segment_elements = 0;  // For each thread block of the general kernel.
  bool measures_tensor = false;
  bool measures_blocks = false;
  bool fused = false;
};

enum Stage : uint8_t { kMeasure, kFinish, kConvert };
inline constexpr std::array kStages = {kMeasure, kFinish, kConvert};

struct StageLaunch {
  void (*tuned)(ScaledProblem) = nullptr;  // Null for the stage's general kernel.
  int64_t thread_blocks = 0;               // 0 if the stage is not needed.
  int threads = 0;
};

struct ScaledPlan {
  ScaledProblem problem;
  std::array<StageLaunch, kStages.size()> stages;

  int64_t scratch_bytes() const {
    return problem.group.members * problem.range_count * int64_t{sizeof(Range)};
  }
};

enum class KernelChoice : uint8_t {
  kFastest,
  kGeneral,  // Only these can share a launch with other problems.
  // Writes the dequantized values as the output, in the input's type. A plan whose last stage is
  // not tuned cannot do that, and must not be launched.
  kRestoring,
};

// With a group, `input` must be one that is no better aligned than any other.
ScaledPlan PlanScaled(const ScaledCast& scaled, const void* input, void* output,
                      const Scales& scales, KernelChoice choice, const Group& group = {});

cudaError_t LaunchStage(const ScaledPlan& plan, Stage stage, cudaStream_t stream);
// Every stage. `scratch` is the plan's scratch_bytes of GPU memory, which need not be zeroed.
cudaError_t LaunchPlan(ScaledPlan plan, void* scratch, cudaStream_t stream);

// Gives one thread block one segment of one problem.
struct ScaledRow {
  uint32_t problem = 0;
  uint32_t segment = 0;
};

// Runs a stage's general kernel on many problems. Both tables are in device memory.
cudaError_t LaunchStageTable(Stage stage, const ScaledProblem* problems, const ScaledRow* rows,
                             int row_count, cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
