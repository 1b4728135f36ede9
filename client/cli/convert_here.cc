#include "narrowcast/client/cli/convert_here.h"

#include <utility>

#include "absl/log/check.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/quantize.h"
#include "narrowcast/wire/scale_store.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::cli {

absl::StatusOr<v1::ConvertResponse> ConvertHere(const v1::ConvertRequest& request) {
  const absl::StatusOr<wire::Conversion> conversion = wire::Describe(request);
  if (!conversion.ok()) return conversion.status();
  const int64_t size = conversion->output_bytes();
  wire::Buffer output = wire::Allocate(size);
  absl::StatusOr<v1::ConvertResponse> response =
      ConvertHereInto(request, absl::MakeSpan(output.get(), size));
  if (response.ok()) response->mutable_output()->set_data(wire::ToCord(std::move(output), size));
  return response;
}

absl::StatusOr<v1::ConvertResponse> ConvertHereInto(const v1::ConvertRequest& request,
                                                    absl::Span<uint8_t> output) {
  const absl::StatusOr<wire::Conversion> conversion = wire::Describe(request);
  if (!conversion.ok()) return conversion.status();
  CHECK_EQ(std::ssize(output), conversion->output_bytes());
  wire::ScaleStore scales;
  NARROWCAST_RETURN_IF_ERROR(scales.Load(*conversion, wire::ScalingOf(request)));
  absl::Cord data = request.input().data();
  const char* const input = data.Flatten().data();
  const absl::StatusOr<Counts> counts =
      conversion->kind == wire::Conversion::Kind::kCast
          ? cpu::Convert(conversion->cast(), input, output.data(), conversion->elements())
          : (request.has_quantize() ? cpu::Quantize : cpu::Dequantize)(
                scales.scaled(), input, output.data(), scales.pointers());
  if (!counts.ok()) return counts.status();

  v1::ConvertResponse response;
  if (request.report_error()) {
    const absl::StatusOr<QuantizationError> error =
        cpu::MeasureError(scales.scaled(), input, output.data(), scales.pointers());
    if (!error.ok()) return error.status();
    *response.mutable_error() = wire::ToProto(*error);
  }
  *response.mutable_output() = MakeTensor(conversion->cast().to, conversion->shape, {});
  if (request.has_quantize()) {
    *response.mutable_scaling() = scales.TakeScaling(*conversion, request.quantize());
  }
  response.set_overflow_count(counts->overflow);
  response.set_nan_count(counts->nan);
  response.set_device("cpu");
  return response;
}

}  // namespace narrowcast::cli
