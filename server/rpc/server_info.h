// Serves GetServerInfo.
#pragma once

#include <memory>

#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {

std::shared_ptr<Call> MakeServerInfoCall(Backend& backend,
                                         grpc::GenericCallbackServerContext& context);

}  // namespace narrowcast::server
