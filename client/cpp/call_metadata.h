// Internal: checks what a caller wants sent with a call. gRPC ends the process for a bad entry.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "narrowcast/client/cpp/client.h"

namespace narrowcast::internal {

struct CallMetadata {
  std::string request_id;
  Metadata entries;  // With names in lower case, and without the request id.
};

// The client chooses a request id if it is given none, since a call that runs out of time gets no
// trailing metadata.
absl::StatusOr<CallMetadata> MergeMetadata(const Metadata& of_client, const CallOptions& call);

}  // namespace narrowcast::internal
