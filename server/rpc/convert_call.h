// Serves Convert and ConvertStream. Convert is a stream of one request.
#pragma once

#include <memory>

#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {

std::shared_ptr<Call> MakeConvertCall(Backend& backend,
                                      grpc::GenericCallbackServerContext& context);
std::shared_ptr<Call> MakeConvertStreamCall(Backend& backend,
                                            grpc::GenericCallbackServerContext& context);

}  // namespace narrowcast::server
