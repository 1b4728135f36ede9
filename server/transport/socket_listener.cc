#include "narrowcast/server/transport/socket_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "narrowcast/server/transport/socket_endpoint.h"

namespace narrowcast::server {
namespace {

using Address = ee::EventEngine::ResolvedAddress;

template <typename T>
T AddressAs(const Address& address) {
  T typed{};
  std::memcpy(&typed, address.address(), std::min<size_t>(address.size(), sizeof(T)));
  return typed;
}

template <typename T>
Address AddressFrom(const T& typed) {
  return {reinterpret_cast<const sockaddr*>(&typed), sizeof(T)};
}

int FamilyOf(const Address& address) { return address.address()->sa_family; }

// It lies at the same offset for IPv6.
in_port_t PortOf(const Address& address) { return AddressAs<sockaddr_in>(address).sin_port; }

bool IsWildcard(const Address& address) {
  const in6_addr ipv6 = AddressAs<sockaddr_in6>(address).sin6_addr;
  if (FamilyOf(address) == AF_INET6) return IN6_IS_ADDR_UNSPECIFIED(&ipv6);
  return FamilyOf(address) == AF_INET && AddressAs<sockaddr_in>(address).sin_addr.s_addr == 0;
}

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

void RemoveSocketFile(const Address& address) {
  if (FamilyOf(address) != AF_UNIX) return;
  const auto name = AddressAs<sockaddr_un>(address);
  struct stat file{};
  if (stat(name.sun_path, &file) == 0 && S_ISSOCK(file.st_mode)) unlink(name.sun_path);
}

absl::StatusOr<Descriptor> ListenOn(const Address& address) {
  Descriptor listening(socket(FamilyOf(address), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listening.valid()) return absl::ErrnoToStatus(errno, "socket");
  SetOption(listening, SOL_SOCKET, SO_REUSEADDR, 1);
  if (FamilyOf(address) == AF_INET6) SetOption(listening, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  RemoveSocketFile(address);
  constexpr int kLongestBacklog = INT_MAX;  // Linux cuts it down to its own limit.
  if (bind(listening.get(), address.address(), address.size()) != 0 ||
      listen(listening.get(), kLongestBacklog) != 0) {
    return absl::ErrnoToStatus(errno, "bind");
  }
  return listening;
}

// As in gRPC itself, either wildcard means IPv4 and IPv6, where the machine has both.
absl::StatusOr<Descriptor> ListenOnAll(in_port_t port) {
  absl::StatusOr<Descriptor> both =
      ListenOn(AddressFrom(sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = port}));
  if (both.ok()) return both;
  return ListenOn(AddressFrom(sockaddr_in{.sin_family = AF_INET, .sin_port = port}));
}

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
    Descriptor socket(accept4(listening.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) {
      if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return;
      PLOG_EVERY_N_SEC(WARNING, 10) << "new connections must wait";
      return absl::SleepFor(absl::Milliseconds(50));
    }
    SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, unacknowledged_ms);
    on_accept(MakeSocketEndpoint(std::move(socket), poller, pool),
              allocators->CreateMemoryAllocator("connection"));
  }

  const Poller& poller;
  ReceivePool& pool;
  ee::EventEngine::Listener::AcceptCallback on_accept;
  absl::AnyInvocable<void(absl::Status)> on_shutdown;
  std::unique_ptr<ee::MemoryAllocatorFactory> allocators;
  // A keepalive ping cannot be sent to a peer whose socket is full, so TCP must give up by itself.
  int unacknowledged_ms;
  Descriptor stop{eventfd(0, EFD_CLOEXEC)};
  std::vector<Descriptor> sockets;
};

class SocketListener final : public ee::EventEngine::Listener {
 public:
  explicit SocketListener(Acceptor* acceptor) : acceptor_(acceptor) {}
  ~SocketListener() override { eventfd_write(acceptor_->stop.get(), 1); }

  absl::StatusOr<int> Bind(const Address& address) override {
    if (!acceptor_->stop.valid()) return absl::ResourceExhaustedError("too many open files");
    absl::StatusOr<Descriptor> socket =
        IsWildcard(address) ? ListenOnAll(PortOf(address)) : ListenOn(address);
    if (!socket.ok()) return socket.status();
    const Address bound = LocalAddressOf(acceptor_->sockets.emplace_back(*std::move(socket)));
    return FamilyOf(bound) == AF_UNIX ? 1 : ntohs(PortOf(bound));  // gRPC takes 0 for a failure.
  }

  absl::Status Start() override {
    std::thread(&Acceptor::Run, acceptor_).detach();
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<Acceptor> acceptor_;
};

}  // namespace

std::unique_ptr<ee::EventEngine::Listener> MakeSocketListener(
    const Poller& poller, ReceivePool& pool, ee::EventEngine::Listener::AcceptCallback on_accept,
    absl::AnyInvocable<void(absl::Status)> on_shutdown, const ee::EndpointConfig& config,
    std::unique_ptr<ee::MemoryAllocatorFactory> allocators) {
  constexpr int kGrpcDefaultMs = 20'000;
  return std::make_unique<SocketListener>(new Acceptor{
      .poller = poller,
      .pool = pool,
      .on_accept = std::move(on_accept),
      .on_shutdown = std::move(on_shutdown),
      .allocators = std::move(allocators),
      .unacknowledged_ms = config.GetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS).value_or(kGrpcDefaultMs)});
}

}  // namespace narrowcast::server
