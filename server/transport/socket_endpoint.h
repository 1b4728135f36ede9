// A connected socket, as gRPC's transport reads and writes it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "narrowcast/server/admission/peers.h"
#include "narrowcast/server/descriptor.h"
#include "narrowcast/server/transport/poller.h"
#include "narrowcast/server/transport/receive_pool.h"

namespace narrowcast::server {

// What all connections share. The poller and the pool must outlive them and their callbacks.
struct Sockets {
  const Poller& poller;
  ReceivePool& pool;
  std::shared_ptr<Peers> peers;
  // How long a TLS handshake may take, and a write may make no progress.
  absl::Duration patience = absl::InfiniteDuration();
};

// The connection is in `sockets.peers`, under `address`, for as long as the endpoint lives. `tls`
// is null for plaintext. The callbacks always run in a turn.
std::unique_ptr<ee::EventEngine::Endpoint> MakeSocketEndpoint(Descriptor socket,
                                                              std::string address, SSL_CTX* tls,
                                                              const Sockets& sockets);

// gRPC tells a call nothing of its connection but the peer's address, and Unix peers all have the
// same. So the address that an endpoint gives gRPC is its peer's id, which this reads back from
// ServerContext::peer().
std::optional<uint64_t> PeerIdIn(std::string_view grpc_peer);

}  // namespace narrowcast::server
