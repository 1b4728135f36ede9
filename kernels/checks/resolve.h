// Checks a cast and fills in its defaults.
#pragma once

#include "absl/status/statusor.h"
#include "narrowcast/kernels/cast.h"

namespace narrowcast {

// Returns the cast with no kDefault left in it, or INVALID_ARGUMENT with the reason that it has
// no meaning.
absl::StatusOr<Cast> Resolve(Cast cast);

}  // namespace narrowcast
