#include "narrowcast/kernels/cpu/quantize.h"

#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cpu {
namespace {

absl::Status Check(const absl::StatusOr<ScaledCast>& resolved, const Scales& scales) {
  if (!resolved.ok()) return resolved.status();
  const absl::Status status = narrowcast::internal::CheckScalePointers(*resolved, scales);
  return status.ok() ? narrowcast::internal::CheckGivenScales(*resolved, scales) : status;
}

absl::StatusOr<Counts> Run(const absl::StatusOr<ScaledCast>& resolved, const void* input,
                           void* output, const Scales& scales) {
  ABSL_RETURN_IF_ERROR(Check(resolved, scales));
  const auto* bytes = static_cast<const uint8_t*>(input);
  const Counts counts =
      internal::ConvertScaled(*resolved, bytes, static_cast<uint8_t*>(output), scales);
  if (!BreaksErrorRule(resolved->cast, counts)) return counts;
  return internal::FindScaledRangeError(*resolved, bytes, scales);
}

}  // namespace

absl::StatusOr<Counts> Quantize(const ScaledCast& scaled, const void* input, void* output,
                                const Scales& scales) {
  return Run(ResolveQuantize(scaled), input, output, scales);
}

absl::StatusOr<Counts> Dequantize(const ScaledCast& scaled, const void* input, void* output,
                                  const Scales& scales) {
  return Run(ResolveDequantize(scaled), input, output, scales);
}

absl::StatusOr<QuantizationError> MeasureError(const ScaledCast& scaled, const void* input,
                                               const void* output, const Scales& scales) {
  const absl::StatusOr<ScaledCast> resolved = ResolveQuantize(scaled);
  ABSL_RETURN_IF_ERROR(Check(resolved, scales));
  internal::ErrorSums sums;
  internal::AddErrors(*resolved, static_cast<const uint8_t*>(input),
                      static_cast<const uint8_t*>(output), scales, {}, sums);
  return sums.Result();
}

}  // namespace narrowcast::cpu
