#include "narrowcast/client/cli/connection.h"

#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/strings/str_join.h"
#include "narrowcast/client/cpp/remote_converter.h"
#include "narrowcast/client/files/file.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cli {
namespace {

absl::Status OpenHere(const std::string& device, int cpu_threads, Connection& connection) {
  const absl::StatusOr<engine::DeviceKind> kind =
      engine::ParseDeviceKind(device.empty() ? "auto" : device);
  if (!kind.ok()) return Prefixed(kind.status(), "--");
  connection.device = *kind;
  absl::StatusOr<std::unique_ptr<engine::Converter>> converter =
      engine::OpenLocalConverter({.device = *kind, .cpu_threads = cpu_threads});
  if (!converter.ok()) return converter.status();
  connection.converter = *std::move(converter);
  return absl::OkStatus();
}

absl::Status ConnectToServers(const ClientOptions& options, Connection& connection) {
  // A call's status says what gRPC would log for each attempt, and in words that do not mislead.
  if (std::getenv("GRPC_VERBOSITY") == nullptr)
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::StatusOr<std::unique_ptr<Client>> client = Client::Connect(options);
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
  return Invalid(option, " is ", files::Quoted(text), ", but must be a time such as 30s or 500ms");
}

absl::StatusOr<Connection> Connection::Open(const ConnectionArguments& arguments, int cpu_threads) {
  Connection connection;
  ClientOptions options = arguments.client;
  if (!arguments.timeout.empty()) {
    const absl::StatusOr<absl::Duration> timeout = ParseTime("--timeout", arguments.timeout);
    if (!timeout.ok()) return timeout.status();
    connection.call.timeout = *timeout;
  }
  if (!arguments.piece_size.empty()) {
    const absl::StatusOr<int64_t> bytes = ParseByteCount(arguments.piece_size);
    if (!bytes.ok()) return Prefixed(bytes.status(), "--piece-size: ");
    options.piece_bytes = *bytes;
  }

  if (!options.servers.empty() && !arguments.device.empty()) {
    return Invalid("--device is for in-process runs; a server chooses its own");
  }
  NARROWCAST_RETURN_IF_ERROR(options.servers.empty()
                                 ? OpenHere(arguments.device, cpu_threads, connection)
                                 : ConnectToServers(options, connection));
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
