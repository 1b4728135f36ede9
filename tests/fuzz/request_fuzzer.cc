// Any bytes as a request. What the validator accepts must be safe to convert.
#include "absl/log/check.h"
#include "narrowcast/client/cli/convert_here.h"
#include "narrowcast/server/rpc/codec.h"
#include "narrowcast/wire/conversion.h"
#include "narrowcast/wire/tensors.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace narrowcast;
  const grpc::Slice slice(data, size);
  grpc::ByteBuffer buffer(&slice, 1);
  v1::ConvertRequest request;
  // Low enough that inputs of this size reach the scan for bytes other than data.
  if (!server::Parse(buffer, 200, request).ok()) return 0;
  const absl::StatusOr<wire::Conversion> conversion = wire::Describe(request);
  // The server checks regions and sizes next.
  if (!conversion.ok() || request.input().has_region() || conversion->scaled.grid.blocks > 1 << 16)
    return 0;

  const absl::StatusOr<v1::ConvertResponse> response = cli::ConvertHere(request);
  if (!response.ok()) {
    CHECK(absl::IsInvalidArgument(response.status()) || absl::IsOutOfRange(response.status()));
    return 0;
  }
  CHECK_OK(wire::ReadLayout(response->output(), "output").status());
  if (response->has_scaling())
    CHECK_OK(wire::ReadLayout(response->scaling().scale(), "scale").status());
  return 0;
}
