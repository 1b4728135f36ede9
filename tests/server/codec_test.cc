#include "narrowcast/server/rpc/codec.h"

#include <grpc/byte_buffer.h>
#include <zlib.h>

#include <cstring>
#include <random>

#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::test {
namespace {

std::string Deflated(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string packed(size, '\0');
  EXPECT_EQ(compress(reinterpret_cast<Bytef*>(packed.data()), &size,
                     reinterpret_cast<const Bytef*>(text.data()), text.size()),
            Z_OK);
  return packed.substr(0, size);
}

grpc::ByteBuffer InSlices(std::string_view bytes, size_t slice_bytes = 1000) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
    slices.emplace_back(std::string(bytes.substr(at, slice_bytes)));
  }
  return {slices.data(), slices.size()};
}

TEST(CodecTest, SeesTheCompressionFlagThatGrpcKeepsInsideABuffer) {
  grpc::ByteBuffer buffer = InSlices("abc");
  EXPECT_FALSE(server::IsCompressed(buffer));
  grpc_byte_buffer* raw = nullptr;
  std::memcpy(static_cast<void*>(&raw), static_cast<const void*>(&buffer), sizeof(buffer));
  ASSERT_EQ(grpc_byte_buffer_length(raw), 3);
  raw->data.raw.compression = GRPC_COMPRESS_GZIP;
  EXPECT_TRUE(server::IsCompressed(buffer));
}

TEST(CodecTest, InflatesAnySizeUpToTheLimit) {
  std::mt19937 random(1);
  for (const int64_t size : {1, 61'439, 61'440, 61'441, 500'000}) {
    std::string text(size, '\0');
    std::ranges::generate(text, [&] { return static_cast<char>(random() % 7); });
    grpc::ByteBuffer buffer = InSlices(Deflated(text));
    EXPECT_THAT(server::Inflate(buffer, size - 1),
                FailsWith(absl::StatusCode::kResourceExhausted, "has over"));
    ASSERT_THAT(server::Inflate(buffer, size), IsOk());
    grpc::Slice whole;
    ASSERT_TRUE(buffer.DumpToSingleSlice(&whole).ok());
    EXPECT_TRUE(std::string(whole.begin(), whole.end()) == text) << size;
  }
}

// A request that lacks its last field is still a valid one, so this would be a wrong result.
TEST(CodecTest, RefusesAStreamThatIsCutShortOrHasMoreAfterIt) {
  const std::string packed = Deflated(std::string(100'000, 'x'));
  for (size_t size = 0; size < packed.size(); ++size) {
    grpc::ByteBuffer buffer = InSlices(packed.substr(0, size), 7);
    EXPECT_THAT(server::Inflate(buffer, 1 << 20), FailsWith(kInvalid, "damaged")) << size;
  }
  grpc::ByteBuffer twice = InSlices(packed + packed);
  EXPECT_THAT(server::Inflate(twice, 1 << 20), FailsWith(kInvalid, "damaged"));
}

TEST(CodecTest, RefusesManyFieldsWhetherTheyAreBareNestedOrInAGroup) {
  std::string fields;
  for (int i = 0; i < 8192; ++i) fields += "\x10\x01";
  for (const std::string& bytes : {fields, "\x0A\x80\x80\x01" + fields, "{" + fields + "|"}) {
    v1::ConvertRequest request;
    grpc::ByteBuffer buffer = InSlices(bytes);
    EXPECT_THAT(server::Parse(buffer, 1000, request), FailsWith(kInvalid, "not tensor data"));
    buffer = InSlices(bytes);
    EXPECT_THAT(server::Parse(buffer, 20'000, request), IsOk());
  }
}

}  // namespace
}  // namespace narrowcast::test
