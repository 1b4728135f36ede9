#include "narrowcast/kernels/cuda/quantize.h"

#include "narrowcast/kernels/cuda/scaled_launch.h"
#include "narrowcast/kernels/cuda/status.h"
#include "narrowcast/kernels/resolve_scaled.h"

namespace narrowcast::gpu {
namespace {

cudaError_t LaunchAll(internal::ScaledPlan& plan, cudaStream_t stream) {
  const size_t scratch_bytes = plan.scratch_ranges * sizeof(internal::Range);
  void* scratch = nullptr;
  cudaError_t error = cudaSuccess;
  if (scratch_bytes > 0) {
    error = cudaMallocAsync(&scratch, scratch_bytes, stream);
    if (error != cudaSuccess) return error;
    error = cudaMemsetAsync(scratch, 0, scratch_bytes, stream);
  }
  plan.problem.ranges = static_cast<internal::Range*>(scratch);
  for (const internal::Stage stage : internal::kStages) {
    if (error == cudaSuccess) error = internal::LaunchStage(plan, stage, stream);
  }
  const cudaError_t freed = scratch == nullptr ? cudaSuccess : cudaFreeAsync(scratch, stream);
  return error == cudaSuccess ? freed : error;
}

absl::Status Run(const absl::StatusOr<ScaledCast>& resolved, const void* input, void* output,
                 const Scales& scales, Counts* counts, cudaStream_t stream) {
  if (!resolved.ok()) return resolved.status();
  absl::Status status = narrowcast::internal::CheckScalePointers(*resolved, scales);
  status.Update(internal::CheckCountsFor(resolved->cast, counts));
  if (!status.ok()) return status;
  internal::ScaledPlan plan =
      internal::PlanScaled(*resolved, input, output, scales, internal::KernelChoice::kFastest);
  plan.problem.counts = counts;
  return internal::ToStatus(LaunchAll(plan, stream), "launching a scaled cast");
}

}  // namespace

absl::Status Quantize(const ScaledCast& scaled, const void* input, void* output,
                      const Scales& scales, Counts* counts, cudaStream_t stream) {
  return Run(ResolveQuantize(scaled), input, output, scales, counts, stream);
}

absl::Status Dequantize(const ScaledCast& scaled, const void* input, void* output,
                        const Scales& scales, Counts* counts, cudaStream_t stream) {
  return Run(ResolveDequantize(scaled), input, output, scales, counts, stream);
}

}  // namespace narrowcast::gpu
