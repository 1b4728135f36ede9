#include "narrowcast/kernels/cuda/scaled_launch.h"

#include <algorithm>
#include <optional>

#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cuda/scaled_kernels.h"

namespace narrowcast::gpu::internal {
namespace {

using narrowcast::internal::DivideUp;
using narrowcast::internal::kQuad;

bool IsVectorAligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

// Empty unless each vector of `width` elements is aligned and lies in one block.
std::optional<VectorGrid> AsVectors(const ScaledProblem& problem, int width) {
  const BlockGrid& grid = problem.grid;
  const int inner = grid.rank - 1;
  if (grid.rank > 2 || grid.elements == 0 || grid.elements / width >= int64_t{1} << 30 ||
      grid.extent[inner] % width != 0 || grid.block[inner] % width != 0 ||
      !IsVectorAligned(problem.input) || !IsVectorAligned(problem.output)) {
    return std::nullopt;
  }
  return VectorGrid{.vectors = static_cast<uint32_t>(grid.elements / width),
                    .rows = static_cast<uint32_t>(grid.elements / grid.extent[inner]),
                    .columns = Divisor(grid.extent[inner] / width),
                    .block_rows = Divisor(grid.rank == 2 ? grid.block[0] : 1),
                    .block_columns = Divisor(grid.block[inner] / width),
                    .blocks_across = Divisor(DivideUp(grid.extent[inner], grid.block[inner]))};
}

StageLaunch PerVector(TunedKernel kernel, int64_t vectors, int vectors_per_thread) {
  return {kernel, DivideUp(vectors, int64_t{kThreads} * vectors_per_thread), kThreads};
}

// The elements in as many whole block rows as the general kernel can hold; 0 if that is none.
int WholeRowElements(const BlockGrid& grid, const Format& to) {
  if (grid.elements == 0) return 0;
  const BlockGrid row = narrowcast::internal::BlockRows(grid, 0, 1).grid;
  int64_t rows = std::min(kScaledSegmentElements / row.elements, kScaledSegmentBlocks / row.blocks);
  // Two thread blocks must not share a byte.
  if (rows * row.elements < grid.elements && row.elements * to.bits % 8 != 0) rows -= rows % kQuad;
  return static_cast<int>(rows * row.elements);
}

void PlanDequantize(ScaledPlan& plan) {
  ScaledProblem& problem = plan.problem;
  const TunedKernel kernel =
      DequantizeKernelFor(problem.cast, problem.scales.zero_point != nullptr);
  const auto vectors = AsVectors(problem, 128 / FormatOf(problem.cast.to).bits);
  if (kernel == nullptr || !vectors) return;
  problem.vector_grid = *vectors;
  plan.stages[kConvert] = PerVector(kernel, vectors->vectors, kDequantizeVectorsPerThread);
}

void PlanQuantize(ScaledPlan& plan, const QuantizeKernels& kernels, const VectorGrid& vectors) {
  ScaledProblem& problem = plan.problem;
  problem.vector_grid = vectors;
  const int64_t block_vectors = int64_t{vectors.block_rows.value()} * vectors.block_columns.value();
  // A large block's threads wait for each other, so each holds as much of it as it can.
  const bool large = kernels.large_blocks != nullptr &&
                     block_vectors >= int64_t{kWarpSize} * kLargeBlockVectorsPerThread;
  const TunedKernel by_team = large ? kernels.large_blocks : kernels.team_per_block;
  const int64_t team =
      DivideUp(block_vectors, large ? kLargeBlockVectorsPerThread : kQuantizeVectorsPerThread);
  const int in_order = VectorsInOrder(FormatOf(problem.cast.from).bits);
  StageLaunch& convert = plan.stages[kConvert];
  problem.fused = problem.recipe.rule() != ScaleRule::kGiven && team <= kMaxTeamThreads;
  if (!problem.fused) {
    if (kernels.given_scales == nullptr) return;
    convert = PerVector(kernels.given_scales, vectors.vectors, in_order);
  } else if (kernels.nvfp4 != nullptr && problem.recipe.rule() == ScaleRule::kNvfp4 &&
             block_vectors == 1) {
    convert = PerVector(kernels.nvfp4, vectors.vectors, in_order);
  } else if (kernels.mx != nullptr && IsMx(problem.recipe.rule()) && block_vectors == 2 &&
             problem.grid.rank == 1 && vectors.vectors % 2 == 0) {
    convert = PerVector(kernels.mx, vectors.vectors, in_order);
  } else if (team <= kWarpSize) {
    const uint32_t shift = std::bit_width(static_cast<uint32_t>(team - 1));
    problem.vector_grid.team_shift = shift;
    convert = {by_team, DivideUp(problem.grid.blocks, kThreads >> shift), kThreads};
  } else {
    problem.vector_grid.team_shift = std::bit_width(uint32_t{kMaxTeamThreads - 1});
    convert = {by_team, problem.grid.blocks,
               static_cast<int>(DivideUp(team, kWarpSize) * kWarpSize)};
  }
}

StageLaunch PerSegment(int64_t count, int size) {
  return {nullptr, DivideUp(count, size), kThreads};
}

}  // namespace

ScaledPlan PlanScaled(const ScaledCast& scaled, const void* input, void* output,
                      const Scales& scales, KernelChoice choice, const Group& group) {
  const bool restores = choice == KernelChoice::kRestoring;
  ScaledPlan plan{.problem = {.input = static_cast<const uint8_t*>(input),
                              .output = static_cast<uint8_t*>(output),
                              .scales = scales,
                              .group = group,
                              .output_bytes = ByteSize(restores ? scaled.cast.from : scaled.cast.to,
                                                       scaled.grid.elements),
                              .scale_bytes = ByteSize(scaled.scale_type, scaled.grid.blocks),
                              .cast = scaled.cast,
                              .recipe = ScaleRecipe(scaled),
                              .grid = scaled.grid}};
  ScaledProblem& problem = plan.problem;
  const BlockGrid& grid = scaled.grid;
  const bool computes = scaled.rule != ScaleRule::kGiven;

  TunedKernel measure_tensor = nullptr;
  if (choice != KernelChoice::kGeneral) {
    if (!narrowcast::internal::Quantizes(scaled)) {
      PlanDequantize(plan);
    } else if (const auto vectors = AsVectors(problem, kQuantizeVectorElements)) {
      const bool has_zero_points = scales.zero_point != nullptr;
      PlanQuantize(
          plan, (restores ? RestoreKernelsFor : QuantizeKernelsFor)(scaled.cast, has_zero_points),
          *vectors);
      if (!IsMx(scaled.rule) && !has_zero_points)
        measure_tensor = MeasureKernelFor(scaled.cast.from);
    }
  }
  if (plan.stages[kConvert].tuned == nullptr) {
    const int whole_rows = computes ? WholeRowElements(grid, FormatOf(scaled.cast.to)) : 0;
    problem.fused = whole_rows > 0;
    problem.segment_elements = problem.fused ? whole_rows : kScaledSegmentElements;
    plan.stages[kConvert] = PerSegment(grid.elements, problem.segment_elements);
  }

  problem.measures_tensor = narrowcast::internal::ComputesGlobalScale(scaled);
  problem.measures_blocks = computes && !problem.fused;
  if (!problem.measures_tensor && !problem.measures_blocks) return plan;
  const int64_t measured_blocks = problem.measures_blocks ? grid.blocks : 0;
  problem.range_count = 1 + measured_blocks;
  plan.stages[kMeasure] =
      measure_tensor != nullptr && measured_blocks <= 1
          ? PerVector(measure_tensor, problem.vector_grid.vectors, kMeasureVectorsPerThread)
          : PerSegment(grid.elements, kScaledSegmentElements);
  plan.stages[kFinish] = PerSegment(std::max<int64_t>(measured_blocks, 1), kScaledSegmentBlocks);
  return plan;
}

cudaError_t LaunchStage(const ScaledPlan& plan, Stage stage, cudaStream_t stream) {
  const StageLaunch& launch = plan.stages[stage];
  const int members = plan.problem.group.members;
  if (launch.tuned != nullptr) {
    return Launch(launch.tuned, launch.thread_blocks, launch.threads, plan.problem, stream,
                  members);
  }
  return Launch(GeneralKernelFor(stage), launch.thread_blocks, kThreads,
                ScaledWork{.problem = plan.problem}, stream, members);
}

cudaError_t LaunchPlan(ScaledPlan plan, void* scratch, cudaStream_t stream) {
  plan.problem.ranges = static_cast<Range*>(scratch);
  cudaError_t error = cudaSuccess;
  if (plan.scratch_bytes() > 0) error = cudaMemsetAsync(scratch, 0, plan.scratch_bytes(), stream);
  for (const Stage stage : kStages) {
    if (error == cudaSuccess) error = LaunchStage(plan, stage, stream);
  }
  return error;
}

cudaError_t LaunchStageTable(Stage stage, const ScaledProblem* problems, const ScaledRow* rows,
                             int row_count, cudaStream_t stream) {
  return Launch(GeneralKernelFor(stage), row_count, kThreads,
                ScaledWork{.problems = problems, .rows = rows}, stream);
}

}  // namespace narrowcast::gpu::internal
