#include "narrowcast/server/rpc/codec.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <grpcpp/support/proto_buffer_writer.h>

#include <cstring>
#include <tuple>
#include <vector>

#define ZLIB_CONST
#include <zlib.h>

#include "absl/cleanup/cleanup.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::server {
namespace {

using MessageType = google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Adds up the bytes of tensor data. It stops at a malformed field, at a group, which no request
// has, and once it has passed `max_other_bytes` of anything else. No message type contains itself,
// so the recursion is shallow.
void CountData(CodedInputStream& stream, const MessageType& type, int64_t max_other_bytes,
               int64_t& data) {
  while (stream.CurrentPosition() - data <= max_other_bytes) {
    const uint32_t tag = stream.ReadTag();
    const WireFormatLite::WireType kind = WireFormatLite::GetTagWireType(tag);
    if (tag == 0 || kind == WireFormatLite::WIRETYPE_START_GROUP) return;
    const FieldDescriptor* const field =
        type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const bool delimited = field != nullptr && kind == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    int length = 0;
    if (delimited && field->message_type() != nullptr) {
      if (!stream.ReadVarintSizeAsInt(&length)) return;
      const CodedInputStream::Limit outer = stream.PushLimit(length);
      CountData(stream, *field->message_type(), max_other_bytes, data);
      stream.PopLimit(outer);
    } else if (delimited && field->name() == "data") {
      if (!stream.ReadVarintSizeAsInt(&length) || !stream.Skip(length)) return;
      data += length;
    } else if (!WireFormatLite::SkipField(&stream, tag)) {
      return;
    }
  }
}

bool IsMostlyData(grpc::ByteBuffer& buffer, const MessageType& type, int64_t max_other_bytes) {
  const auto length = static_cast<int64_t>(buffer.Length());
  if (length <= max_other_bytes) return true;
  grpc::ProtoBufferReader reader(&buffer);
  CodedInputStream stream(&reader);
  int64_t data = 0;
  CountData(stream, type, max_other_bytes, data);
  return length - data <= max_other_bytes;
}

absl::Status TooLarge(int64_t max_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("the message has over ", max_bytes, " bytes"));
}

}  // namespace

bool IsCompressed(const grpc::ByteBuffer& buffer) {
  // gRPC asserts that the class is just this pointer, but has no accessor for the flag.
  const grpc_byte_buffer* raw = nullptr;
  static_assert(sizeof(buffer) == sizeof(void*));
  std::memcpy(static_cast<void*>(&raw), static_cast<const void*>(&buffer), sizeof(buffer));
  return raw != nullptr && raw->data.raw.compression != GRPC_COMPRESS_NONE;
}

absl::Status Inflate(grpc::ByteBuffer& buffer, int64_t max_bytes) {
  constexpr size_t kSliceBytes = 60 * kKiB;  // With its header, it fills a size class.
  constexpr int kGzipOrDeflate = 32 + MAX_WBITS;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipOrDeflate) != Z_OK)
    return absl::InternalError("zlib did not start");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::vector<grpc::Slice> input;
  buffer.Dump(&input);
  std::vector<grpc::Slice> output;
  auto next = input.begin();
  for (int outcome = Z_OK; outcome != Z_STREAM_END;) {
    for (; stream.avail_in == 0 && next != input.end(); ++next) {
      stream.next_in = next->begin();
      stream.avail_in = next->size();
    }
    if (stream.avail_out == 0) {
      stream.next_out = const_cast<uint8_t*>(output.emplace_back(kSliceBytes).begin());
      stream.avail_out = kSliceBytes;
    }
    outcome = inflate(&stream, Z_NO_FLUSH);
    if (std::cmp_greater(stream.total_out, max_bytes)) return TooLarge(max_bytes);
    const bool whole = outcome == Z_STREAM_END && stream.total_in == buffer.Length();
    if (outcome != Z_OK && !whole) return Invalid("the compressed message is damaged");
  }
  output.back() = grpc::Slice(output.back().begin(), kSliceBytes - stream.avail_out);
  grpc::ByteBuffer(output.data(), output.size()).Swap(&buffer);
  return absl::OkStatus();
}

absl::Status Parse(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                   google::protobuf::Message& message) {
  const absl::Cleanup empty = [&] { buffer.Clear(); };
  const MessageType& type = *message.GetDescriptor();
  if (!IsMostlyData(buffer, type, max_other_bytes)) {
    return Invalid("the ", type.name(), " has over ", max_other_bytes,
                   " bytes that are not tensor data");
  }
  grpc::ProtoBufferReader reader(&buffer);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return Invalid("the message is not a valid ", type.name());
}

absl::Status ParseSmall(grpc::ByteBuffer& buffer, google::protobuf::Message& message) {
  // What is parsed from it, and the reply, then fit what the budget charges for any call.
  constexpr int64_t kMostBytes = 4 * kKiB;
  const absl::Cleanup empty = [&] { buffer.Clear(); };
  if (std::cmp_greater(buffer.Length(), kMostBytes)) return TooLarge(kMostBytes);
  if (IsCompressed(buffer)) ABSL_RETURN_IF_ERROR(Inflate(buffer, kMostBytes));
  return Parse(buffer, kMostBytes, message);
}

// gRPC's own way would take up to 1 MiB for the bytes around the tensors.
absl::Status Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& buffer) {
  constexpr int kBlockBytes = 4096;
  const auto size = static_cast<int>(message.ByteSizeLong());
  if (size <= kBlockBytes) {  // Copying so little is quicker than sharing it.
    grpc::Slice flat(size);
    std::ignore = message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(flat.begin()));
    grpc::ByteBuffer(&flat, 1).Swap(&buffer);
    return absl::OkStatus();
  }
  grpc::ProtoBufferWriter writer(&buffer, kBlockBytes, size);
  google::protobuf::io::CodedOutputStream stream(&writer);
  message.SerializeWithCachedSizes(&stream);
  return stream.HadError() ? absl::InternalError("the reply could not be serialized")
                           : absl::OkStatus();
}

}  // namespace narrowcast::server
