#include "narrowcast/engine/converter.h"

#include <utility>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"

namespace narrowcast::engine {

absl::StatusOr<Result> Converter::Convert(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Conversion conversion, CheckAndDescribe(request));
  const int64_t size = conversion.output_bytes();
  Buffer output = AllocateOnHugePages(size);
  absl::StatusOr<Result> result = Run(request, conversion, absl::MakeSpan(output.get(), size));
  if (result.ok())
    result->output = {request.to, request.input.shape, ToCord(std::move(output), size)};
  return result;
}

absl::StatusOr<Result> Converter::ConvertInto(const Request& request, absl::Span<uint8_t> output) {
  ABSL_ASSIGN_OR_RETURN(const Conversion conversion, CheckAndDescribe(request));
  ABSL_RETURN_IF_ERROR(CheckOutputSize(conversion, std::ssize(output)));
  absl::StatusOr<Result> result = Run(request, conversion, output);
  if (result.ok()) result->output = {request.to, request.input.shape};
  return result;
}

}  // namespace narrowcast::engine
