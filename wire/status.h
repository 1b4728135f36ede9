// Builds statuses, and carries them to and from gRPC, whose codes are the same.
#pragma once

#include <grpcpp/support/status.h>

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

// Returns the status from the enclosing function unless it is OK.
#define NARROWCAST_RETURN_IF_ERROR(expression)                                    \
  do {                                                                            \
    if (absl::Status narrowcast_status = (expression); !narrowcast_status.ok()) { \
      return narrowcast_status;                                                   \
    }                                                                             \
  } while (false)

namespace narrowcast::wire {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The status with `context` before its message. OK stays OK.
template <typename... Parts>
absl::Status Prefixed(const absl::Status& status, const Parts&... context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context..., status.message())};
}

inline grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a header, and clients drop a call whose headers pass 8 KiB.
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageBytes))};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace narrowcast::wire
