#include <google/protobuf/json/json.h>

#include <iostream>

#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/report.h"
#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast::cli {
namespace {

absl::StatusOr<v1::GetServerInfoResponse> DescribeThisProcess(engine::DeviceKind kind) {
  ABSL_ASSIGN_OR_RETURN(const engine::DevicePlan plan,
                        engine::PlanDevices(kind, 0, engine::Batcher::kDefaultBatchBytes));
  ABSL_ASSIGN_OR_RETURN(const engine::Devices devices, OpenDevices(plan));
  return wire::DescribeEngine(devices);
}

void PrintLimits(const v1::GetServerInfoResponse& info) {
  const v1::Limits& limits = info.limits();
  std::cout << "\nLimits\n";
  PrintTable(std::cout,
             {{"max_message_bytes", FormatByteCount(limits.max_message_bytes())},
              {"max_inflight_bytes", FormatByteCount(limits.max_inflight_bytes())},
              {"max_batch_bytes", FormatByteCount(limits.max_batch_bytes())},
              {"max_queued_calls", absl::StrCat(limits.max_queued_calls())},
              {"region_dir", info.region_dir().empty() ? "not offered" : info.region_dir()}});
}

void Print(const v1::GetServerInfoResponse& info, const Connection& connection) {
  std::cout << "Narrowcast " << connection.Where(info.version()) << "\n\nDevices\n";
  Table devices;
  for (const v1::Device& device : info.devices()) {
    devices.push_back(
        {device.name(), device.description(), absl::StrCat(device.streams(), " streams")});
    if (device.memory_bytes() > 0) devices.back().push_back(HumanBytes(device.memory_bytes()));
  }
  PrintTable(std::cout, devices);

  if (connection.client != nullptr) PrintLimits(info);

  std::cout << "\nFormats\n";
  Table formats = {{"name", "bits", "largest", "infinity", "NaN"}};
  for (const v1::Format& format : info.formats()) {
    formats.push_back({format.name(), absl::StrCat(format.bits()), format.max_value(),
                       format.has_infinity() ? "yes" : "no", format.has_nan() ? "yes" : "no"});
  }
  PrintTable(std::cout, formats);
}

}  // namespace

absl::Status RunInfoCommand(const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const Connection connection, Connection::Open(arguments.connection));
  const absl::StatusOr<v1::GetServerInfoResponse> info =
      connection.client == nullptr ? DescribeThisProcess(connection.device)
                                   : connection.client->GetServerInfo(connection.call);
  if (!info.ok()) return connection.Explain(info.status());
  if (!arguments.json) {
    Print(*info, connection);
    return absl::OkStatus();
  }
  std::string json;
  ABSL_RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(*info, &json,
                                                  {.add_whitespace = true,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  std::cout << json;
  return absl::OkStatus();
}

}  // namespace narrowcast::cli
