#include "narrowcast/kernels/cuda/quantize.h"

#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cuda/scaled_sequence.h"
#include "narrowcast/kernels/cuda/status.h"

namespace narrowcast::gpu {
namespace {

cudaError_t LaunchAll(const internal::ScaledSequence& sequence, cudaStream_t stream) {
  const int64_t bytes = sequence.ScratchBytes();
  if (bytes == 0) return sequence.Launch(nullptr, stream);
  void* scratch = nullptr;
  cudaError_t error = cudaMallocAsync(&scratch, bytes, stream);
  if (error != cudaSuccess) return error;
  error = sequence.Launch(scratch, stream);
  const cudaError_t freed = cudaFreeAsync(scratch, stream);
  return error == cudaSuccess ? freed : error;
}

absl::Status Run(const absl::StatusOr<ScaledCast>& resolved, const void* input, void* output,
                 const Scales& scales, Counts* counts, cudaStream_t stream) {
  if (!resolved.ok()) return resolved.status();
  absl::Status status = narrowcast::internal::CheckScalePointers(*resolved, scales);
  status.Update(internal::CheckCountsFor(resolved->cast, counts));
  if (!status.ok()) return status;
  return internal::ToStatus(LaunchAll({*resolved, input, output, scales, counts}, stream),
                            "launching a scaled cast");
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
