#include "narrowcast/server/metrics/scrape_server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/transport/listening_socket.h"

namespace narrowcast::server {
namespace {

constexpr size_t kMostScrapers = 32;
constexpr size_t kMostRequestBytes = 8192;

// With no file to spare, the listening socket stays ready, and the loop would spin.
void PauseAfterAcceptError(evconnlistener* /*listener*/, void* /*http*/) {
  PLOG_EVERY_N_SEC(WARNING, 10) << "scrapes must wait";
  absl::SleepFor(absl::Milliseconds(50));
}

void StopLoop(int /*descriptor*/, int16_t /*events*/, void* base) {
  event_base_loopbreak(static_cast<event_base*>(base));
}

// On the host's first IPv4 address, or else its first IPv6 one.
absl::StatusOr<Descriptor> ListenOnHost(const std::string& host, uint32_t port) {
  for (const int family : {AF_INET, AF_INET6}) {
    const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) continue;
    const absl::Cleanup release = [found] { freeaddrinfo(found); };
    return ListenOn({found->ai_addr, found->ai_addrlen});
  }
  return absl::NotFoundError("the host is unknown");
}

}  // namespace

absl::StatusOr<std::unique_ptr<ScrapeServer>> ScrapeServer::Start(
    const std::string& address, std::function<std::string()> scrape) {
  std::unique_ptr<ScrapeServer> server(new ScrapeServer(std::move(scrape)));
  if (const absl::Status status = server->Listen(address); !status.ok()) {
    return Prefixed(status, "cannot serve metrics on '", absl::Utf8SafeCHexEscape(address), "': ");
  }
  server->thread_ = std::jthread(event_base_dispatch, server->events_.get());
  return server;
}

ScrapeServer::ScrapeServer(std::function<std::string()> scrape)
    : scrape_(std::move(scrape)),
      stop_(eventfd(0, EFD_CLOEXEC)),
      events_(event_base_new(), event_base_free),
      http_(evhttp_new(events_.get()), evhttp_free) {}

ScrapeServer::~ScrapeServer() { eventfd_write(stop_.get(), 1); }

absl::Status ScrapeServer::Listen(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
    return Invalid("write HOST:PORT");
  }
  const std::string host = address.substr(0, colon);
  absl::StatusOr<Descriptor> socket =
      ListenOnHost(std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")), port);
  if (!socket.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is in use, or is not an address that this process can bind (",
                     socket.status().message(), ")"));
  }
  address_ = absl::StrCat(host, ":", PortOf(LocalAddressOf(*socket)));
  evhttp_bound_socket* const bound = evhttp_accept_socket_with_handle(http_.get(), socket->get());
  if (bound != nullptr) socket->Release();
  if (bound == nullptr ||
      event_base_once(events_.get(), stop_.get(), EV_READ, StopLoop, events_.get(), nullptr) != 0) {
    return absl::ResourceExhaustedError("libevent did not start");
  }
  evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), PauseAfterAcceptError);
  evhttp_set_timeout(http_.get(), /*timeout_in_secs=*/5);
  evhttp_set_max_headers_size(http_.get(), kMostRequestBytes);
  evhttp_set_bevcb(
      http_.get(),
      [](event_base* /*events*/, void* self) {
        return static_cast<ScrapeServer*>(self)->Connect();
      },
      this);
  evhttp_set_max_body_size(http_.get(), 0);
  evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_cb(
      http_.get(), "/metrics",
      [](evhttp_request* request, void* self) {
        static_cast<ScrapeServer*>(self)->Answer(request);
      },
      this);
  return absl::OkStatus();
}

// libevent 2.1 has no limit on connections, and reads on while a reply waits to be sent.
bufferevent* ScrapeServer::Connect() {
  std::erase_if(connections_, [](const Connection& connection) {
    bufferevent_event_cb in_use = nullptr;
    bufferevent_getcb(connection.get(), nullptr, nullptr, &in_use, nullptr);
    return in_use == nullptr;
  });
  if (connections_.size() == kMostScrapers) {
    shutdown(bufferevent_getfd(connections_.front().get()), SHUT_RDWR);
    connections_.pop_front();
  }
  bufferevent* const connection = bufferevent_socket_new(events_.get(), -1, BEV_OPT_CLOSE_ON_FREE);
  if (connection == nullptr) return nullptr;
  bufferevent_setwatermark(connection, EV_READ, 0, 2 * kMostRequestBytes);
  bufferevent_incref(connection);
  connections_.emplace_back(connection, bufferevent_decref);
  return connection;
}

void ScrapeServer::Answer(evhttp_request* request) const {
  const std::string text = scrape_();
  evkeyvalq* const headers = evhttp_request_get_output_headers(request);
  evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  // Otherwise the timeout could close the connection just as the next scrape begins.
  evhttp_add_header(headers, "Connection", "close");
  evbuffer_add(evhttp_request_get_output_buffer(request), text.data(), text.size());
  evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
}

}  // namespace narrowcast::server
