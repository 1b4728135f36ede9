// Checks what a quantize asks of the search.
#pragma once

#include "absl/status/status.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::internal {

// The rest of `scaled` is resolved.
absl::Status CheckSearch(const ScaledCast& scaled);

// The values, which lie in host memory.
absl::Status CheckImportance(const Search& search, const float* values);

}  // namespace narrowcast::internal
