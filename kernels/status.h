// Builds statuses, and passes them on.
#pragma once

#include "absl/status/status_macros.h"  // IWYU pragma: export
#include "absl/status/statusor.h"       // IWYU pragma: export
#include "absl/strings/str_cat.h"       // IWYU pragma: export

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

template <typename T, typename... Words>
absl::StatusOr<T> Prefixed(absl::StatusOr<T> value, const Words&... context) {
  if (value.ok()) return value;
  return Prefixed(value.status(), context...);
}

}  // namespace narrowcast
