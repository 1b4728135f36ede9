// Starts gRPC servers with the transport settings that the memory bound relies on.
#pragma once

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/server.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/proto/tls_files.h"
#include "narrowcast/server/admission/peers.h"
#include "narrowcast/server/options.h"

namespace narrowcast::server {

struct Listening {
  std::unique_ptr<grpc::Server> server;
  std::vector<std::string> addresses;  // With the ports that were chosen for port 0.
};

// `service` must outlive the server. `peers` is null under --transport=grpc, and `tls` for
// plaintext.
absl::StatusOr<Listening> Listen(grpc::CallbackGenericService& service,
                                 const std::vector<std::string>& addresses, const Options& options,
                                 std::shared_ptr<Peers> peers,
                                 std::shared_ptr<const wire::TlsFiles> tls);

}  // namespace narrowcast::server
