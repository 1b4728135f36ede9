// Parses a request without letting a small message become a large object.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"

namespace narrowcast::server {

// Tensor data stays in the buffer's own slices. The rest may take `max_other_bytes`: a shape of
// one-byte numbers, for one, grows eightfold when it is parsed. Empties the buffer.
absl::Status Parse(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                   google::protobuf::Message& message);

}  // namespace narrowcast::server
