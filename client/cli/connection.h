// Where a command converts: on the servers that were named, or else in this process.
#pragma once

#include <memory>
#include <string>

#include "narrowcast/client/cli/arguments.h"
#include "narrowcast/engine/local_converter.h"

namespace narrowcast::cli {

struct Connection {
  // Finds the mistakes in the options, so that a command need not read its input first.
  static absl::Status Check(const ConnectionArguments& arguments);
  // `cpu_threads` is as in engine::LocalOptions.
  static absl::StatusOr<Connection> Open(const ConnectionArguments& arguments, int cpu_threads = 0);

  // Such as "cuda:0 (in-process)".
  std::string Where(std::string_view device) const;
  // With the server's address, if it could not be reached.
  absl::Status Explain(const absl::Status& status) const;

  std::string place = "in-process";
  engine::DeviceKind device = engine::DeviceKind::kAuto;
  std::unique_ptr<Client> client;  // Null in-process.
  CallOptions call;
  std::unique_ptr<engine::Converter> converter;
};

// A bare number is seconds.
absl::StatusOr<absl::Duration> ParseTime(std::string_view option, const std::string& text);

}  // namespace narrowcast::cli
