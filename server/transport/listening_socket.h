// Opens the sockets that the service and its metrics listen on.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <string>

#include "absl/status/statusor.h"
#include "narrowcast/server/descriptor.h"

namespace narrowcast::server {

using SocketAddress = grpc_event_engine::experimental::EventEngine::ResolvedAddress;

// The socket does not block. As in gRPC itself, either wildcard means IPv4 and IPv6, where the
// machine has both. A Unix socket's file is replaced.
absl::StatusOr<Descriptor> ListenOn(const SocketAddress& address);
// Does nothing for any other kind of address, or of file.
void RemoveSocketFile(const SocketAddress& address);

SocketAddress LocalAddressOf(const Descriptor& socket);
// 0 for a Unix socket.
int PortOf(const SocketAddress& address);
// HOST:PORT, or "unix:".
std::string AddressText(const SocketAddress& address);

void SetOption(const Descriptor& socket, int level, int name, int value);

}  // namespace narrowcast::server
