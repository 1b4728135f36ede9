// Serves GetServerInfo.
#include "narrowcast/proto/messages.h"
#include "narrowcast/server/rpc/query_call.h"
#include "narrowcast/server/rpc/service.h"

namespace narrowcast::server {
namespace {

void DescribeLimits(const Options& options, v1::Limits& limits) {
  limits.set_max_message_bytes(options.max_message_bytes);
  limits.set_max_inflight_bytes(options.max_inflight_bytes);
  limits.set_max_batch_bytes(options.max_batch_bytes);
  limits.set_max_queued_calls(options.max_queued_calls);
  limits.set_max_regions(options.max_regions);
  limits.set_max_region_bytes(options.max_region_bytes);
}

}  // namespace

std::shared_ptr<Call> MakeServerInfoCall(Backend& backend,
                                         grpc::GenericCallbackServerContext& context) {
  const auto describe = [&backend](const v1::GetServerInfoRequest& /*request*/,
                                   bool local) -> absl::StatusOr<v1::GetServerInfoResponse> {
    v1::GetServerInfoResponse info = wire::DescribeEngine(backend.batcher.devices());
    DescribeLimits(backend.options, *info.mutable_limits());
    if (local) info.set_region_dir(backend.regions.directory());
    return info;
  };
  return std::make_shared<QueryCall>(backend, context, QueryCall::Kind::kUnary,
                                     QueryCall::Typed<v1::GetServerInfoRequest>(describe));
}

}  // namespace narrowcast::server
