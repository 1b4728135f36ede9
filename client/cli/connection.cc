#include "narrowcast/client/cli/connection.h"

#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/strings/str_join.h"
#include "narrowcast/client/cli/usage.h"
#include "narrowcast/client/cpp/remote_converter.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cli {
namespace {

absl::Status ReadConnectionOptions(const ConnectionArguments& arguments, Connection& connection,
                                   ClientOptions& options) {
  options = arguments.client;
  if (!arguments.timeout.empty()) {
    ABSL_ASSIGN_OR_RETURN(connection.call.timeout, ParseTime("--timeout", arguments.timeout));
  }
  if (!arguments.piece_size.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.piece_bytes,
                          Prefixed(ParseByteCount(arguments.piece_size), "--piece-size: "));
  }
  if (arguments.device.empty()) return absl::OkStatus();
  if (!options.servers.empty())
    return Invalid("--device is for in-process runs; a server chooses its own");
  ABSL_ASSIGN_OR_RETURN(connection.device,
                        Prefixed(engine::ParseDeviceKind(arguments.device), "--"));
  return absl::OkStatus();
}

absl::Status ConnectToServers(const ClientOptions& options, Connection& connection) {
  // A call's status says what gRPC would log for each attempt, and in words that do not mislead.
  if (std::getenv("GRPC_VERBOSITY") == nullptr)
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::StatusOr<std::unique_ptr<Client>> client = Client::Connect(options);
  if (absl::IsInvalidArgument(client.status())) return AsMisuse(client.status());
  if (!client.ok()) return client.status();
  connection.place = absl::StrJoin(options.servers, ",");
  connection.client = *std::move(client);
  connection.converter = std::make_unique<RemoteConverter>(*connection.client, connection.call);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<absl::Duration> ParseTime(std::string_view option, const std::string& text) {
  absl::Duration time;
  if ((absl::ParseDuration(text, &time) || absl::ParseDuration(text + "s", &time)) &&
      time > absl::ZeroDuration()) {
    return time;
  }
  return Misuse(option, " is ", files::Quoted(text), ", but must be a time such as 30s or 500ms");
}

absl::Status Connection::Check(const ConnectionArguments& arguments) {
  Connection connection;
  ClientOptions options;
  return AsMisuse(ReadConnectionOptions(arguments, connection, options));
}

absl::StatusOr<Connection> Connection::Open(const ConnectionArguments& arguments, int cpu_threads) {
  Connection connection;
  ClientOptions options;
  ABSL_RETURN_IF_ERROR(ReadConnectionOptions(arguments, connection, options));
  if (options.servers.empty()) {
    ABSL_ASSIGN_OR_RETURN(connection.converter,
                          engine::OpenLocalConverter({connection.device, cpu_threads}));
  } else {
    ABSL_RETURN_IF_ERROR(ConnectToServers(options, connection));
  }
  return connection;
}

std::string Connection::Where(std::string_view device) const {
  return absl::StrCat(files::Printable(device), " (", files::Printable(place), ")");
}

absl::Status Connection::Explain(const absl::Status& status) const {
  if (client == nullptr || !absl::IsUnavailable(status)) return status;
  return Prefixed(status, "the server ", files::Quoted(place), " is unavailable: ");
}

}  // namespace narrowcast::cli
