// The Prometheus metrics, which docs/operations.md lists. Thread-safe. Every label value is one of
// the server's own names, never a client's text.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/server/batching/engine.h"

namespace narrowcast::server {

struct RequestRecord {
  absl::StatusCode code = absl::StatusCode::kOk;
  Cast cast;  // Its types are unset if the request never named valid ones.
  int64_t elements = 0;
  Counts counts;
  absl::Duration queued;
  absl::Duration total;
};

// Read at each scrape, so that they cost a request nothing.
struct Gauges {
  int64_t inflight_bytes = 0;
  int64_t inflight_limit_bytes = 0;
  int64_t queued_calls = 0;
  int64_t regions = 0;
  int64_t region_bytes = 0;
  Engine::Load engine;
};

class Metrics {
 public:
  explicit Metrics(const Devices& devices);
  ~Metrics();

  // Serves /metrics on HOST:PORT, and returns the address with the port that was chosen.
  absl::StatusOr<std::string> Expose(const std::string& address, std::function<Gauges()> gauges);
  void StopExposing();

  void Record(const RequestRecord& request);
  void Record(const BatchStats& batch);
  void CountStalledCall();
  void SetReady(bool ready);

 private:
  class Series;
  class Backlog;
  struct Endpoint;

  std::unique_ptr<Series> series_;
  std::shared_ptr<Backlog> backlog_;
  std::unique_ptr<Endpoint> endpoint_;
};

}  // namespace narrowcast::server
