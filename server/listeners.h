// Starts gRPC servers with the transport settings that the memory bound relies on.
#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/server/options.h"

namespace narrowcast::server {

struct Listening {
  std::unique_ptr<grpc::Server> server;
  std::vector<std::string> addresses;  // With the ports that were chosen for port 0.
};

// `builder` has its services. Health and reflection are added.
absl::StatusOr<Listening> Listen(grpc::ServerBuilder& builder, const Options& options);

// For probes that cannot speak TLS.
absl::StatusOr<Listening> ListenForHealthChecks(const std::string& address);

}  // namespace narrowcast::server
