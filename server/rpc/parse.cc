#include "narrowcast/server/rpc/parse.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "narrowcast/wire/status.h"

namespace narrowcast::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// The bytes of tensor data, up to any malformed field. No message type contains itself, so the
// recursion is shallow.
int64_t CountData(CodedInputStream& stream, const Descriptor& type) {
  int64_t data = 0;
  while (const uint32_t tag = stream.ReadTag()) {
    const FieldDescriptor* const field =
        type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const bool delimited = field != nullptr && WireFormatLite::GetTagWireType(tag) ==
                                                   WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    int length = 0;
    if (delimited && field->message_type() != nullptr) {
      if (!stream.ReadVarintSizeAsInt(&length)) break;
      const CodedInputStream::Limit outer = stream.PushLimit(length);
      data += CountData(stream, *field->message_type());
      stream.PopLimit(outer);
    } else if (delimited && field->name() == "data") {
      if (!stream.ReadVarintSizeAsInt(&length) || !stream.Skip(length)) break;
      data += length;
    } else if (!WireFormatLite::SkipField(&stream, tag)) {
      break;
    }
  }
  return data;
}

int64_t CountOtherBytes(grpc::ByteBuffer& buffer, const Descriptor& type) {
  grpc::ProtoBufferReader reader(&buffer);
  CodedInputStream stream(&reader);
  return static_cast<int64_t>(buffer.Length()) - CountData(stream, type);
}

absl::Status ParseWithin(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                         google::protobuf::Message& message) {
  const Descriptor& type = *message.GetDescriptor();
  if (std::cmp_greater(buffer.Length(), max_other_bytes)) {
    if (const int64_t other = CountOtherBytes(buffer, type); other > max_other_bytes) {
      return wire::Invalid("the ", type.name(), " has ", other,
                           " bytes that are not tensor data, but the most is ", max_other_bytes);
    }
  }
  grpc::ProtoBufferReader reader(&buffer);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return wire::Invalid("the message is not a valid ", type.name());
}

}  // namespace

absl::Status Parse(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                   google::protobuf::Message& message) {
  absl::Status status = ParseWithin(buffer, max_other_bytes, message);
  buffer.Clear();
  return status;
}

}  // namespace narrowcast::server
