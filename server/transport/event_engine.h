// Puts this folder's sockets and turns under gRPC, through its EventEngine interface. HTTP/2,
// timers, DNS and outgoing connections stay gRPC's own. Every server then needs ListenerSettings.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "narrowcast/server/transport/receive_pool.h"

namespace narrowcast::server {

// gRPC passes each call through four filters, and can run them as one if messages have a size
// limit. Call it before any thread starts.
void FuseGrpcFilters();

// For the rest of the process. Call it once, before anything uses gRPC. To keep every connection
// served, give it more threads than can be busy with slow work at once.
absl::Status InstallEventEngine(int threads, std::unique_ptr<ReceivePool> pool);

}  // namespace narrowcast::server
