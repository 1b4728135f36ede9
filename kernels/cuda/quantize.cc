#include "narrowcast/kernels/cuda/quantize.h"

#include "narrowcast/kernels/cuda/scaled_launch.h"
#include "narrowcast/kernels/cuda/status.h"
#include "narrowcast/kernels/resolve_scaled.h"

namespace narrowcast::gpu {
namespace {

cudaError_t LaunchAll(internal::ScaledPlan& plan, cudaStream_t stream) {
  if (plan.scratch_ranges == 0) return internal::LaunchPlan(plan, nullptr, stream);
  void* scratch = nullptr;
  cudaError_t error = cudaMallocAsync(&scratch, plan.scratch_bytes(), stream);
  if (error != cudaSuccess) return error;
  error = internal::LaunchPlan(plan, scratch, stream);
  const cudaError_t freed = cudaFreeAsync(scratch, stream);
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
