// gRPC's standard reflection service, in both of its versions.
#pragma once

#include <memory>

#include "narrowcast/server/rpc/call.h"

namespace narrowcast::server {

std::shared_ptr<Call> MakeReflectionCall(Backend& backend,
                                         grpc::GenericCallbackServerContext& context);

}  // namespace narrowcast::server
