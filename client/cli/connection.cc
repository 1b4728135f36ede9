#include "narrowcast/client/cli/connection.h"

#include <grpcpp/support/channel_arguments.h>

#include "absl/strings/str_join.h"
#include "narrowcast/client/files/file.h"
#include "narrowcast/server/devices/open_devices.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::cli {
namespace {

absl::StatusOr<std::unique_ptr<server::Server>> StartServer(const std::string& device) {
  // Nothing crosses a network here, so a slow machine is never a stalled client.
  const server::Options options{.transfer_timeout = absl::Hours(24),
                                .launch_timeout = absl::Hours(24)};
  const absl::StatusOr<server::DeviceKind> kind =
      server::ParseDeviceKind(device.empty() ? "auto" : device);
  if (!kind.ok()) return wire::Prefixed(kind.status(), "--");
  const absl::StatusOr<server::DevicePlan> plan =
      server::PlanDevices(*kind, 0, options.max_batch_bytes);
  absl::StatusOr<server::Devices> devices = plan.ok() ? server::OpenDevices(*plan) : plan.status();
  if (!devices.ok()) return devices.status();
  return server::Server::Start(options, *std::move(devices));
}

}  // namespace

absl::StatusOr<absl::Duration> ParseTime(std::string_view option, const std::string& text) {
  absl::Duration time;
  if ((absl::ParseDuration(text, &time) || absl::ParseDuration(text + "s", &time)) &&
      time > absl::ZeroDuration()) {
    return time;
  }
  return wire::Invalid(option, " is ", files::Quoted(text),
                       ", but must be a time such as 30s or 500ms");
}

absl::StatusOr<Connection> Connection::Open(const ConnectionArguments& arguments) {
  Connection connection{.place = absl::StrJoin(arguments.client.servers, ",")};
  ClientOptions options = arguments.client;
  if (!arguments.timeout.empty()) {
    const absl::StatusOr<absl::Duration> timeout = ParseTime("--timeout", arguments.timeout);
    if (!timeout.ok()) return timeout.status();
    connection.call.timeout = *timeout;
  }
  if (!arguments.piece_size.empty()) {
    const absl::StatusOr<int64_t> bytes = wire::ParseByteCount(arguments.piece_size);
    if (!bytes.ok()) return wire::Prefixed(bytes.status(), "--piece-size: ");
    options.piece_bytes = *bytes;
  }

  absl::StatusOr<std::unique_ptr<Client>> client;
  if (options.servers.empty()) {
    absl::StatusOr<std::unique_ptr<server::Server>> server = StartServer(arguments.device);
    if (!server.ok()) return server.status();
    connection.server = *std::move(server);
    connection.place = "in-process";
    grpc::ChannelArguments channel;
    channel.SetMaxReceiveMessageSize(-1);
    client = Client::OverChannel(connection.server->InProcessChannel(channel), options);
  } else {
    if (!arguments.device.empty())
      return wire::Invalid("--device is for in-process runs; a server chooses its own");
    client = Client::Connect(options);
  }
  if (!client.ok()) return client.status();
  connection.client = *std::move(client);
  return connection;
}

std::string Connection::Where(std::string_view device) const {
  return absl::StrCat(files::Printable(device), " (", files::Printable(place), ")");
}

absl::Status Connection::Explain(const absl::Status& status) const {
  if (server != nullptr) {
    // There is no log to look a request id up in.
    return {status.code(), status.message().substr(0, status.message().rfind(" (request "))};
  }
  if (!absl::IsUnavailable(status)) return status;
  return wire::Prefixed(status, "the server ", files::Quoted(place), " is unavailable: ");
}

}  // namespace narrowcast::cli
