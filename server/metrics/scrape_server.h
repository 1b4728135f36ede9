// Serves /metrics over HTTP. One thread waits on all connections, so that idle ones delay no
// scrape. A new connection closes the oldest if there are many.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "narrowcast/server/descriptor.h"

struct bufferevent;
struct event_base;
struct evhttp;
struct evhttp_request;

namespace narrowcast::server {

class ScrapeServer {
 public:
  // `address` is HOST:PORT. `scrape` gives Prometheus's text format, and runs on this one thread.
  static absl::StatusOr<std::unique_ptr<ScrapeServer>> Start(const std::string& address,
                                                             std::function<std::string()> scrape);
  ~ScrapeServer();
  ScrapeServer(const ScrapeServer&) = delete;
  ScrapeServer& operator=(const ScrapeServer&) = delete;

  // With the port that was chosen for port 0.
  const std::string& address() const { return address_; }

 private:
  using Connection = std::unique_ptr<bufferevent, int (*)(bufferevent*)>;

  explicit ScrapeServer(std::function<std::string()> scrape);

  absl::Status Listen(const std::string& address);
  bufferevent* Connect();
  void Answer(evhttp_request* request) const;

  const std::function<std::string()> scrape_;
  std::string address_;
  const Descriptor stop_;
  const std::unique_ptr<event_base, void (*)(event_base*)> events_;
  const std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::deque<Connection> connections_;  // Oldest first. Some may have ended.
  std::jthread thread_;
};

}  // namespace narrowcast::server
