#include "narrowcast/server/transport/socket_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/transport/listening_socket.h"
#include "narrowcast/server/transport/socket_endpoint.h"

namespace narrowcast::server {
namespace {

// Shared with its thread, since gRPC may destroy the listener from within on_accept.
struct Acceptor {
  ~Acceptor() {
    for (const Descriptor& socket : sockets) RemoveSocketFile(LocalAddressOf(socket));
    sockets.clear();
    on_shutdown(absl::OkStatus());
  }

  void Run() {
    std::vector<pollfd> watched = {{.fd = stop.get(), .events = POLLIN}};
    for (const Descriptor& socket : sockets) watched.push_back({socket.get(), POLLIN});
    while (poll(watched.data(), watched.size(), -1) < 0 || watched.front().revents == 0) {
      for (const Descriptor& socket : sockets) Accept(socket);
    }
  }

  void Accept(const Descriptor& listening) {
    sockaddr_storage storage{};
    auto* const peer = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    Descriptor socket(accept4(listening.get(), peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) {
      if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return;
      PLOG_EVERY_N_SEC(WARNING, 10) << "new connections must wait";
      return absl::SleepFor(absl::Milliseconds(50));
    }
    SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    // A keepalive ping cannot be sent to a peer whose socket is full, so TCP must give up by
    // itself.
    SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
              static_cast<int>(absl::ToInt64Milliseconds(shared.patience)));
    const std::shared_ptr<SSL_CTX> context =
        tls == nullptr || peer->sa_family == AF_UNIX ? nullptr : tls->server_context();
    on_accept(
        MakeSocketEndpoint(std::move(socket), AddressText({peer, size}), context.get(), shared),
        allocators->CreateMemoryAllocator("connection"));
  }

  Sockets shared;
  std::shared_ptr<const wire::TlsFiles> tls;
  ee::EventEngine::Listener::AcceptCallback on_accept;
  absl::AnyInvocable<void(absl::Status)> on_shutdown;
  std::unique_ptr<ee::MemoryAllocatorFactory> allocators;
  Descriptor stop{eventfd(0, EFD_CLOEXEC)};
  std::vector<Descriptor> sockets;
};

class SocketListener final : public ee::EventEngine::Listener {
 public:
  explicit SocketListener(Acceptor* acceptor) : acceptor_(acceptor) {}
  ~SocketListener() override { eventfd_write(acceptor_->stop.get(), 1); }

  absl::StatusOr<int> Bind(const SocketAddress& address) override {
    if (!acceptor_->stop.valid()) return absl::ResourceExhaustedError("too many open files");
    ABSL_ASSIGN_OR_RETURN(Descriptor socket, ListenOn(address));
    const int port = PortOf(LocalAddressOf(acceptor_->sockets.emplace_back(std::move(socket))));
    return std::max(port, 1);  // A Unix socket has none, and gRPC takes 0 for a failure.
  }

  absl::Status Start() override {
    std::thread(&Acceptor::Run, acceptor_).detach();
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ee::EventEngine::Listener>> MakeSocketListener(
    const Poller& poller, ReceivePool& pool, ee::EventEngine::Listener::AcceptCallback on_accept,
    absl::AnyInvocable<void(absl::Status)> on_shutdown, const ee::EndpointConfig& config,
    std::unique_ptr<ee::MemoryAllocatorFactory> allocators) {
  constexpr int kGrpcDefaultMs = 20'000;
  const auto* const settings =
      static_cast<const ListenerSettings*>(config.GetVoidPointer(ListenerSettings::kName));
  if (settings == nullptr) return absl::FailedPreconditionError("the listener has no settings");
  return std::make_unique<SocketListener>(new Acceptor{
      .shared = {.poller = poller,
                 .pool = pool,
                 .peers = settings->peers,
                 .patience = absl::Milliseconds(
                     config.GetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS).value_or(kGrpcDefaultMs))},
      .tls = settings->tls,
      .on_accept = std::move(on_accept),
      .on_shutdown = std::move(on_shutdown),
      .allocators = std::move(allocators)});
}

}  // namespace narrowcast::server
