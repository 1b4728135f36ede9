#include "narrowcast/server/listeners.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "narrowcast/server/descriptor.h"
#include "narrowcast/wire/status.h"
#include "narrowcast/wire/tls_files.h"

namespace narrowcast::server {
namespace {

using Credentials = std::shared_ptr<grpc::ServerCredentials>;

constexpr std::string_view kUnix = "unix:";

absl::Status CannotListen(std::string_view address, std::string_view reason) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on '", absl::Utf8SafeCHexEscape(address), "': ", reason));
}

// gRPC would unlink a live server's socket, and serve port 443 for an address with no port.
absl::Status CheckAddress(std::string_view address) {
  std::string_view path = address;
  if (!absl::ConsumePrefix(&path, kUnix)) {
    const size_t colon = address.rfind(':');
    uint32_t port = 0;
    if (colon != std::string_view::npos && colon > 0 &&
        absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= UINT16_MAX) {
      return absl::OkStatus();
    }
    return CannotListen(address, "write HOST:PORT or unix:PATH");
  }
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(name.sun_path)) {
    return CannotListen(address, "a socket's path must have 1 to 107 bytes");
  }
  path.copy(name.sun_path, path.size());
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const bool live =
      connect(probe.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) == 0;
  return live ? CannotListen(address, "it is in use") : absl::OkStatus();
}

absl::StatusOr<Credentials> TcpCredentials(const Options& options) {
  if (options.tls_cert.empty()) return grpc::InsecureServerCredentials();
  const absl::StatusOr<wire::CertificateProvider> files = wire::WatchTlsFiles(
      options.tls_cert, options.tls_key, options.tls_client_ca, options.tls_reload_interval);
  if (!files.ok()) return files.status();
  auto tls = grpc::experimental::TlsServerCredentialsOptions::Create(*files);
  if (!tls.ok()) return tls.status();
  if (!options.tls_client_ca.empty()) {
    tls->set_root_certificate_provider(*files);
    tls->set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(*tls);
}

absl::StatusOr<Listening> Start(grpc::ServerBuilder& builder,
                                const std::vector<std::string>& addresses, const Credentials& tcp) {
  // Otherwise a second server would share the port unnoticed.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    NARROWCAST_RETURN_IF_ERROR(CheckAddress(addresses[i]));
    const bool local = addresses[i].starts_with(kUnix);
    builder.AddListeningPort(addresses[i], local ? grpc::InsecureServerCredentials() : tcp,
                             &ports[i]);
  }
  Listening listening{.server = builder.BuildAndStart(), .addresses = addresses};
  if (listening.server == nullptr) {
    return CannotListen(absl::StrJoin(addresses, ","),
                        "it is in use, or is not an address that this process can bind");
  }
  for (size_t i = 0; i < addresses.size(); ++i) {
    std::string& address = listening.addresses[i];
    if (address.starts_with(kUnix)) continue;
    address = absl::StrCat(address.substr(0, address.rfind(':') + 1), ports[i]);
  }
  return listening;
}

int Milliseconds(absl::Duration duration) {
  return static_cast<int>(absl::ToInt64Milliseconds(duration));
}

// Builders look for these as they are made.
[[maybe_unused]] const bool kPluginsRegistered = [] {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  return true;
}();

}  // namespace

absl::StatusOr<Listening> Listen(grpc::ServerBuilder& builder, const Options& options) {
  const absl::StatusOr<Credentials> tcp = TcpCredentials(options);
  if (!tcp.ok()) return tcp.status();
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(options.max_message_bytes + kMessageSlackBytes));

  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);  // Nothing reads its counters.

  // A call that waits for memory can still send one flow-control window. The probe would grow that
  // without limit, so it is fixed such that a full queue holds half the budget. A call that is
  // being read gets a window as large as its message.
  const int64_t window = options.max_inflight_bytes / 2 / (options.max_queued_calls + 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(std::clamp(window, 64 * kKiB, 4 * kMiB)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(4 * kMiB));

  // Finds a peer that has vanished, or that reads nothing at all, and frees what it holds.
  const int patience = Milliseconds(std::max(options.transfer_timeout, absl::Seconds(5)));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, patience);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, patience);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             Milliseconds(absl::Seconds(5)));
  if (options.max_connection_age > absl::ZeroDuration()) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(options.max_connection_age));
  }
  return Start(builder, options.listen, *tcp);
}

absl::StatusOr<Listening> ListenForHealthChecks(const std::string& address) {
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(static_cast<int>(kMessageSlackBytes));
  return Start(builder, {address}, grpc::InsecureServerCredentials());
}

}  // namespace narrowcast::server
