// gRPC's standard health service.
#pragma once

#include <memory>

#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {

std::shared_ptr<Call> MakeHealthCheckCall(Backend& backend,
                                          grpc::GenericCallbackServerContext& context);
std::shared_ptr<Call> MakeHealthWatchCall(Backend& backend,
                                          grpc::GenericCallbackServerContext& context);

}  // namespace narrowcast::server
