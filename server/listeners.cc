#include "narrowcast/server/listeners.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/descriptor.h"
#include "narrowcast/server/transport/socket_listener.h"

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

absl::StatusOr<Credentials> GrpcTls(const wire::TlsFiles& files, const Options& options) {
  auto tls = grpc::experimental::TlsServerCredentialsOptions::Create(files.provider());
  if (!tls.ok()) return tls.status();
  if (!options.tls_client_ca.empty()) {
    tls->set_root_certificate_provider(files.provider());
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
    ABSL_RETURN_IF_ERROR(CheckAddress(addresses[i]));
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

void SetTime(grpc::ServerBuilder& builder, const char* name, absl::Duration time) {
  builder.AddChannelArgument(name, static_cast<int>(absl::ToInt64Milliseconds(time)));
}

void LimitMessages(grpc::ServerBuilder& builder, const Options& options) {
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(options.max_message_bytes + kMessageSlackBytes));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);  // See rpc/codec.h.
  // By default, calls between half of this and all of it are refused at random.
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, static_cast<int>(kMostMetadataBytes));
  builder.AddChannelArgument(GRPC_ARG_ABSOLUTE_MAX_METADATA_SIZE,
                             static_cast<int>(kMostMetadataBytes));
  // gRPC would hold each malformed call for up to a second, where nothing counts it.
  builder.AddChannelArgument("grpc.http.tarpit", 0);
  // A call that waits for its turn can still send one flow-control window, which the probe would
  // grow without limit. A call that is being read gets 1 MiB more for each round trip.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(WindowBytes(options)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(4 * kMiB));
}

void LimitConnections(grpc::ServerBuilder& builder, const Options& options) {
  // Finds a peer that has vanished, or that reads nothing at all, and frees what it holds.
  const absl::Duration patience = std::max(options.transfer_timeout, absl::Seconds(5));
  SetTime(builder, GRPC_ARG_KEEPALIVE_TIME_MS, patience);
  SetTime(builder, GRPC_ARG_KEEPALIVE_TIMEOUT_MS, patience);
  SetTime(builder, "grpc.http2.ping_timeout_ms", patience);
  SetTime(builder, GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, patience);
  // With no call open too, and clients may do the same as often as they like.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (options.max_connection_age > absl::ZeroDuration()) {
    SetTime(builder, GRPC_ARG_MAX_CONNECTION_AGE_MS, options.max_connection_age);
  }
  // gRPC can only refuse the newest. Our own sockets close the least used one instead.
  if (options.transport == Transport::kGrpc) {
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                               static_cast<int>(MaxConnections(options)));
  }
}

}  // namespace

absl::StatusOr<Listening> Listen(grpc::CallbackGenericService& service,
                                 const std::vector<std::string>& addresses, const Options& options,
                                 std::shared_ptr<Peers> peers,
                                 std::shared_ptr<const wire::TlsFiles> tls) {
  grpc::ServerBuilder builder;
  builder.RegisterCallbackGenericService(&service);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);  // Nothing reads its counters.
  LimitMessages(builder, options);
  LimitConnections(builder, options);
  absl::StatusOr<Credentials> tcp = grpc::InsecureServerCredentials();
  if (tls != nullptr && options.transport == Transport::kGrpc) tcp = GrpcTls(*tls, options);
  if (!tcp.ok()) return tcp.status();
  ListenerSettings settings{.peers = std::move(peers), .tls = std::move(tls)};
  builder.AddChannelArgument(ListenerSettings::kName, static_cast<void*>(&settings));
  return Start(builder, addresses, *tcp);
}

}  // namespace narrowcast::server
