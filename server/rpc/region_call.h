// Serves ShareRegion. The region lasts as long as the call, so it ends when its client dies.
#pragma once

#include <memory>

#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {

std::shared_ptr<Call> MakeRegionCall(Backend& backend, grpc::GenericCallbackServerContext& context);

}  // namespace narrowcast::server
