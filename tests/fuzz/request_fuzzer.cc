// Any bytes as a request. What the validator accepts must be safe to convert.
#include "absl/log/check.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/proto/messages.h"
#include "narrowcast/server/rpc/codec.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace narrowcast;
  const grpc::Slice slice(data, size);
  grpc::ByteBuffer buffer(&slice, 1);
  v1::ConvertRequest request;
  // Low enough that inputs of this size reach the scan for bytes other than data.
  if (!server::Parse(buffer, 200, request).ok()) return 0;
  const absl::StatusOr<engine::Request> plain = wire::FromProto(request);
  if (!plain.ok()) return 0;
  const absl::StatusOr<engine::Conversion> conversion = engine::Describe(*plain);
  // The server checks regions and sizes next.
  if (!conversion.ok() || request.input().has_region() || conversion->scaled.grid.blocks > 1 << 16)
    return 0;

  const absl::StatusOr<engine::Result> result = engine::CpuConverter().Convert(*plain);
  if (!result.ok()) {
    CHECK(absl::IsInvalidArgument(result.status()) || absl::IsOutOfRange(result.status()));
    return 0;
  }
  const v1::ConvertResponse response = wire::ToProto(*result);
  CHECK_OK(wire::ReadLayout(response.output(), "output").status());
  CHECK_OK(wire::FromProto(response).status());
  return 0;
}
