// Builds statuses, and passes them on.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

// Returns the status from the enclosing function unless it is OK.
#define NARROWCAST_RETURN_IF_ERROR(expression)                                    \
  do {                                                                            \
    if (absl::Status narrowcast_status = (expression); !narrowcast_status.ok()) { \
      return narrowcast_status;                                                   \
    }                                                                             \
  } while (false)

namespace narrowcast {

template <typename... Words>
absl::Status Invalid(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

// The status with `context` before its message. OK stays OK.
template <typename... Words>
absl::Status Prefixed(const absl::Status& status, const Words&... context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context..., status.message())};
}

}  // namespace narrowcast
