// A client of the server that was named, or else of the same service inside this process.
#pragma once

#include <memory>
#include <string>

#include "narrowcast/client/cli/arguments.h"
#include "narrowcast/server/server.h"

namespace narrowcast::cli {

struct Connection {
  static absl::StatusOr<Connection> Open(const ConnectionArguments& arguments);

  // Such as "cuda:0 (in-process)".
  std::string Where(std::string_view device) const;
  // With the server's address, if it could not be reached.
  absl::Status Explain(const absl::Status& status) const;

  std::string place;
  std::unique_ptr<server::Server> server;
  std::unique_ptr<Client> client;
  CallOptions call;
};

// A bare number is seconds.
absl::StatusOr<absl::Duration> ParseTime(std::string_view option, const std::string& text);

}  // namespace narrowcast::cli
