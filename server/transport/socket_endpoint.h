// A connected socket, as gRPC's transport reads and writes it.
#pragma once

#include <memory>

#include "narrowcast/server/descriptor.h"
#include "narrowcast/server/transport/poller.h"
#include "narrowcast/server/transport/receive_pool.h"

namespace narrowcast::server {

// The poller and the pool must outlive it and its callbacks, which always run in a turn.
std::unique_ptr<ee::EventEngine::Endpoint> MakeSocketEndpoint(Descriptor socket,
                                                              const Poller& poller,
                                                              ReceivePool& pool);

ee::EventEngine::ResolvedAddress LocalAddressOf(const Descriptor& socket);

}  // namespace narrowcast::server
