// Binds TCP and Unix addresses, and accepts their connections on a thread of its own.
#pragma once

#include <memory>

#include "narrowcast/proto/tls_files.h"
#include "narrowcast/server/admission/peers.h"
#include "narrowcast/server/transport/poller.h"
#include "narrowcast/server/transport/receive_pool.h"

namespace narrowcast::server {

// A server passes a pointer to these to its listeners, as the channel argument kName. They are
// copied while the server is built.
struct ListenerSettings {
  static constexpr const char* kName = "narrowcast.listener_settings";

  std::shared_ptr<Peers> peers;
  std::shared_ptr<const wire::TlsFiles> tls;  // For TCP. Null for plaintext.
};

// The arguments after the pool are those of EventEngine::CreateListener.
absl::StatusOr<std::unique_ptr<ee::EventEngine::Listener>> MakeSocketListener(
    const Poller& poller, ReceivePool& pool, ee::EventEngine::Listener::AcceptCallback on_accept,
    absl::AnyInvocable<void(absl::Status)> on_shutdown, const ee::EndpointConfig& config,
    std::unique_ptr<ee::MemoryAllocatorFactory> allocators);

}  // namespace narrowcast::server
