// The Prometheus metrics, which docs/operations.md lists. Thread-safe. Every label value is one of
// the server's own names, never a client's text.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/server/admission/peers.h"
#include "narrowcast/server/metrics/scrape_server.h"

namespace narrowcast::server {

// A type's name, or "unknown".
std::string_view TypeLabel(DataType type);

struct RequestRecord {
  absl::StatusCode code = absl::StatusCode::kOk;
  Cast cast;  // Its types are unset if the request never named valid ones.
  int64_t elements = 0;
  int64_t request_bytes = 0;  // As it was sent.
  Counts counts;
  absl::Duration queued;
  absl::Duration total;
};

// Read at each scrape, so that they cost a request nothing.
struct Readings {
  bool ready = false;
  Budget::Usage memory;
  int64_t inflight_limit_bytes = 0;
  std::optional<Peers::Counts> connections;  // Only our own sockets are counted.
  int64_t regions = 0;
  int64_t region_bytes = 0;
  engine::Batcher::Load batcher;
};

class Metrics {
 public:
  explicit Metrics(const engine::Devices& devices);
  ~Metrics();

  // Serves /metrics on HOST:PORT, and returns the address with the port that was chosen.
  absl::StatusOr<std::string> Expose(const std::string& address, std::function<Readings()> read);
  void StopExposing();

  void Record(const RequestRecord& request);
  void Record(const engine::BatchStats& batch);
  void CountStalledCall();
  // It may outlive the metrics.
  std::shared_ptr<std::atomic<int64_t>> tls_reload_failures() const;

 private:
  class Series;
  class Backlog;

  std::unique_ptr<Series> series_;
  std::unique_ptr<Backlog> backlog_;
  std::unique_ptr<ScrapeServer> endpoint_;
};

}  // namespace narrowcast::server
