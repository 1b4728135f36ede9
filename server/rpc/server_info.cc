#include "narrowcast/server/rpc/server_info.h"

#include "narrowcast/kernels/names.h"
#include "narrowcast/server/rpc/query_call.h"
#include "narrowcast/wire/tensors.h"

namespace narrowcast::server {
namespace {

void DescribeDevices(const Devices& devices, v1::GetServerInfoResponse& info) {
  for (const std::unique_ptr<Device>& device : devices) {
    v1::Device& entry = *info.add_devices();
    entry.set_name(device->info().name);
    entry.set_description(device->info().description);
    entry.set_streams(static_cast<int32_t>(device->lanes().size()));
    entry.set_memory_bytes(device->info().memory_bytes);
    entry.set_uuid(device->info().uuid);
  }
}

void DescribeLimits(const Options& options, v1::Limits& limits) {
  limits.set_max_message_bytes(options.max_message_bytes);
  limits.set_max_inflight_bytes(options.max_inflight_bytes);
  limits.set_max_batch_bytes(options.max_batch_bytes);
  limits.set_max_queued_calls(options.max_queued_calls);
  limits.set_max_regions(options.max_regions);
  limits.set_max_region_bytes(options.max_region_bytes);
}

void DescribeFormats(v1::GetServerInfoResponse& info) {
  for (const Format& format : kFormats) {
    v1::Format& entry = *info.add_formats();
    entry.set_dtype(ToProto(format.type));
    entry.set_name(format.name);
    entry.set_bits(format.bits);
    entry.set_max_value(ElementToString(format.type, &format.max_code, 0));
    entry.set_has_infinity(format.has_infinity);
    entry.set_has_nan(format.has_nan());
  }
}

}  // namespace

std::shared_ptr<Call> MakeServerInfoCall(Backend& backend,
                                         grpc::GenericCallbackServerContext& context) {
  const auto describe = [&backend](const v1::GetServerInfoRequest& /*request*/,
                                   bool local) -> absl::StatusOr<v1::GetServerInfoResponse> {
    v1::GetServerInfoResponse info;
    info.set_version(Version());
    DescribeDevices(backend.engine.devices(), info);
    DescribeLimits(backend.options, *info.mutable_limits());
    DescribeFormats(info);
    if (local) info.set_region_dir(backend.regions.directory());
    return info;
  };
  return std::make_shared<QueryCall>(backend, context, QueryCall::Kind::kUnary,
                                     QueryCall::Typed<v1::GetServerInfoRequest>(describe));
}

}  // namespace narrowcast::server
