// Checks a scaled cast and its scales, and fills in its defaults.
#pragma once

#include "absl/status/statusor.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast {

// Each returns the cast with no default left in it, or INVALID_ARGUMENT with what was expected.
absl::StatusOr<ScaledCast> ResolveQuantize(ScaledCast scaled);
absl::StatusOr<ScaledCast> ResolveDequantize(ScaledCast scaled);

namespace internal {

// The cast of a scaled cast's float32 quotient or product.
constexpr Cast RoundingStep(Cast cast) {
  cast.from = DataType::kFloat32;
  return cast;
}

// These take a resolved cast.
constexpr bool Quantizes(const ScaledCast& scaled) { return IsWideFloat(scaled.cast.from); }
constexpr bool ComputesGlobalScale(const ScaledCast& scaled) {
  return scaled.rule == ScaleRule::kNvfp4 && !scaled.global_scale_given;
}

// Checks that `scales` has the pointers that the rule needs, and no others.
absl::Status CheckScalePointers(const ScaledCast& scaled, const Scales& scales);

// Checks the values that the caller gives, which must be in host memory.
absl::Status CheckGivenScales(const ScaledCast& scaled, const Scales& scales);

// These two are in resolve_search.cc. For the first, the rest of `scaled` is resolved.
absl::Status CheckSearch(const ScaledCast& scaled);
absl::Status CheckImportance(const Search& search, const float* values_on_host);

}  // namespace internal
}  // namespace narrowcast
