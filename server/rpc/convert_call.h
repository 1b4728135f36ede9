// Serves Convert and ConvertStream. Convert is handled as a stream of one message, because gRPC
// reads a unary request into memory before any handler can say that there is no room for it.
#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {

grpc::ServerGenericBidiReactor* StartConvertCall(Backend& backend,
                                                 grpc::GenericCallbackServerContext& context,
                                                 bool streamed);

// Whether the call came over a Unix socket.
bool IsLocal(const grpc::CallbackServerContext& context);

}  // namespace narrowcast::server
