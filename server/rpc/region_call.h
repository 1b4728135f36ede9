// Serves ShareRegion. The region lasts as long as the call, so it ends when its client dies.
#pragma once

#include <grpcpp/support/server_callback.h>

#include "narrowcast/server/rpc/backend.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::server {

using RegionReactor = grpc::ServerBidiReactor<v1::ShareRegionRequest, v1::ShareRegionResponse>;

RegionReactor* StartRegionCall(Backend& backend, bool local);

}  // namespace narrowcast::server
