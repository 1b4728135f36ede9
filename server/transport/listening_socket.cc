#include "narrowcast/server/transport/listening_socket.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace narrowcast::server {
namespace {

template <typename T>
T AddressAs(const SocketAddress& address) {
  T typed{};
  std::memcpy(&typed, address.address(), std::min<size_t>(address.size(), sizeof(T)));
  return typed;
}

template <typename T>
SocketAddress AddressFrom(const T& typed) {
  return {reinterpret_cast<const sockaddr*>(&typed), sizeof(T)};
}

int FamilyOf(const SocketAddress& address) { return address.address()->sa_family; }

bool IsWildcard(const SocketAddress& address) {
  const in6_addr ipv6 = AddressAs<sockaddr_in6>(address).sin6_addr;
  if (FamilyOf(address) == AF_INET6) return IN6_IS_ADDR_UNSPECIFIED(&ipv6);
  return FamilyOf(address) == AF_INET && AddressAs<sockaddr_in>(address).sin_addr.s_addr == 0;
}

absl::StatusOr<Descriptor> ListenOnJust(const SocketAddress& address) {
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

}  // namespace

absl::StatusOr<Descriptor> ListenOn(const SocketAddress& address) {
  if (!IsWildcard(address)) return ListenOnJust(address);
  const in_port_t port = htons(PortOf(address));
  absl::StatusOr<Descriptor> both =
      ListenOnJust(AddressFrom(sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = port}));
  if (both.ok()) return both;
  return ListenOnJust(AddressFrom(sockaddr_in{.sin_family = AF_INET, .sin_port = port}));
}

void RemoveSocketFile(const SocketAddress& address) {
  if (FamilyOf(address) != AF_UNIX) return;
  const auto name = AddressAs<sockaddr_un>(address);
  struct stat file{};
  if (stat(name.sun_path, &file) == 0 && S_ISSOCK(file.st_mode)) unlink(name.sun_path);
}

SocketAddress LocalAddressOf(const Descriptor& socket) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  getsockname(socket.get(), address, &size);
  return {address, size};
}

// It lies at the same offset for IPv6.
int PortOf(const SocketAddress& address) {
  return FamilyOf(address) == AF_UNIX ? 0 : ntohs(AddressAs<sockaddr_in>(address).sin_port);
}

std::string AddressText(const SocketAddress& address) {
  if (FamilyOf(address) == AF_UNIX) return "unix:";
  const in_addr ipv4 = AddressAs<sockaddr_in>(address).sin_addr;
  const in6_addr ipv6 = AddressAs<sockaddr_in6>(address).sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(FamilyOf(address),
            FamilyOf(address) == AF_INET ? static_cast<const void*>(&ipv4) : &ipv6, text.data(),
            text.size());
  if (FamilyOf(address) == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&ipv6)) {
    return absl::StrCat("[", text.data(), "]:", PortOf(address));
  }
  return absl::StrCat(absl::StripPrefix(text.data(), "::ffff:"), ":", PortOf(address));
}

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

}  // namespace narrowcast::server
