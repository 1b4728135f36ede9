// Binds TCP and Unix addresses, and accepts their connections on a thread of its own.
#pragma once

#include <memory>

#include "narrowcast/server/transport/poller.h"
#include "narrowcast/server/transport/receive_pool.h"

namespace narrowcast::server {

// The arguments after the pool are those of EventEngine::CreateListener.
std::unique_ptr<ee::EventEngine::Listener> MakeSocketListener(
    const Poller& poller, ReceivePool& pool, ee::EventEngine::Listener::AcceptCallback on_accept,
    absl::AnyInvocable<void(absl::Status)> on_shutdown, const ee::EndpointConfig& config,
    std::unique_ptr<ee::MemoryAllocatorFactory> allocators);

}  // namespace narrowcast::server
