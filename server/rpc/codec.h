// Turns bytes into messages and back, without letting a few bytes become much memory or work.
//
// No other file may use internals of gRPC or protobuf. This one needs two, for a message's
// compression flag and for skipping a field, and codec_test.cc would show a change in either.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"

namespace narrowcast::server {

// gRPC would inflate a message on the socket's thread, in memory that nobody has granted. So that
// is turned off, and a message arrives as it was sent.
bool IsCompressed(const grpc::ByteBuffer& buffer);
// RESOURCE_EXHAUSTED if the message would be over `max_bytes`.
absl::Status Inflate(grpc::ByteBuffer& buffer, int64_t max_bytes);

// Tensor data stays in the buffer's own slices. The rest may take `max_other_bytes`: a shape of
// one-byte numbers, for one, grows eightfold when it is parsed. Empties the buffer.
absl::Status Parse(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                   google::protobuf::Message& message);
// For a request that holds no tensor, compressed or not. Empties the buffer.
absl::Status ParseSmall(grpc::ByteBuffer& buffer, google::protobuf::Message& message);

// Tensor data is passed by reference. The buffer must be empty.
absl::Status Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& buffer);

}  // namespace narrowcast::server
