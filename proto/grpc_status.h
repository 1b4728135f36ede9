// Carries statuses to and from gRPC, whose codes are the same.
#pragma once

#include <grpcpp/support/status.h>

#include <string>

#include "absl/status/status.h"

namespace narrowcast::wire {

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
