#include "narrowcast/client/cpp/remote_converter.h"

#include "absl/strings/str_join.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast {

absl::StatusOr<std::string> RemoteConverter::DeviceNames() {
  ABSL_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client_.GetServerInfo(options_));
  return absl::StrJoin(info.devices(), ",",
                       [](std::string* out, const v1::Device& device) { *out += device.name(); });
}

absl::StatusOr<engine::Result> RemoteConverter::Run(const engine::Request& request,
                                                    const engine::Conversion& conversion,
                                                    absl::Span<uint8_t> output) {
  ABSL_ASSIGN_OR_RETURN(const v1::ConvertResponse reply,
                        client_.ConvertInto(wire::ToProto(request), output, options_));
  ABSL_ASSIGN_OR_RETURN(engine::Result result, wire::FromProto(reply));
  const bool has_scales = result.scaling && result.scaling->scale;
  if (has_scales != conversion.quantizes() || result.error.has_value() != request.report_error) {
    return absl::InternalError("the server's reply does not answer the request");
  }
  return result;
}

}  // namespace narrowcast
