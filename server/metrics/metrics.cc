#include "narrowcast/server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <mutex>
#include <variant>

#include "narrowcast/engine/process_limits.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/log/log.h"
#include "narrowcast/server/metrics/gpu_monitor.h"
#include "narrowcast/server/sharded.h"

namespace narrowcast::server {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

Histogram::BucketBoundaries Powers(double first, double factor, int count) {
  Histogram::BucketBoundaries bounds = {first};
  while (std::ssize(bounds) < count) bounds.push_back(bounds.back() * factor);
  return bounds;
}

Labels PairLabels(const Cast& cast) {
  return {{"input_dtype", std::string(TypeLabel(cast.from))},
          {"output_dtype", std::string(TypeLabel(cast.to))}};
}

void Add(Counter* counter, auto amount) {
  if (amount != 0) counter->Increment(static_cast<double>(amount));
}

}  // namespace

std::string_view TypeLabel(DataType type) {
  return IsValid(type) ? FormatOf(type).name : "unknown";
}

// The registry finds a series by its name and labels under a lock, so the hot ones are kept at
// hand.
class Metrics::Series {
 public:
  explicit Series(const engine::Devices& devices) {
    for (const std::unique_ptr<engine::Device>& device : devices) AddDevice(*device);
    GaugeOf("build_info", "Always 1", {{"version", std::string(kVersion)}}).Set(1);
    GaugeOf("start_time_seconds", "When the server started").SetToCurrentTime();
    // rate() cannot see the first increase of a series that did not exist before it.
    constexpr Cast kFirstPair{DataType::kFloat32, DataType::kInt8};
    Pair(kFirstPair);
    for (const auto code : {absl::StatusCode::kResourceExhausted, absl::StatusCode::kUnavailable,
                            absl::StatusCode::kDeadlineExceeded}) {
      Requests(code, {});
    }
  }

  void Record(const RequestRecord& request) {
    if (request.code != absl::StatusCode::kOk)
      return Requests(request.code, request.cast).Increment();
    const PairSeries& pair = Pair(request.cast);
    pair.requests->Increment();
    Add(pair.elements, request.elements);
    Add(pair.input_bytes, ByteSize(request.cast.from, request.elements));
    Add(pair.output_bytes, ByteSize(request.cast.to, request.elements));
    Add(pair.overflows, request.counts.overflow);
    Add(pair.nans, request.counts.nan);
    queue_seconds_.Observe(absl::ToDoubleSeconds(request.queued));
    total_seconds_.Observe(absl::ToDoubleSeconds(request.total));
  }

  void Record(const engine::BatchStats& batch) {
    const DeviceSeries& device = devices_[batch.device];
    device.batches->Increment();
    Add(device.launches, batch.launches);
    Add(device.busy_seconds, absl::ToDoubleSeconds(batch.total));
    batch_requests_.Observe(static_cast<double>(batch.pieces));
    batch_bytes_.Observe(static_cast<double>(batch.bytes));
    staging_seconds_.Observe(absl::ToDoubleSeconds(batch.staging));
    device_seconds_.Observe(absl::ToDoubleSeconds(batch.total - batch.staging));
  }

  void CountStalledCall() { stalled_.Increment(); }
  const auto& tls_reload_failures() const { return tls_reload_failures_; }

  void StartReading(std::function<Readings()> read) {
    read_ = std::move(read);
    for (DeviceSeries& device : devices_) device.gpu = GpuMonitor::Open(device.uuid);
  }

  std::vector<prometheus::MetricFamily> Collect() {
    const Readings now = read_();
    const auto set = [&](const char* name, const char* help, auto value,
                         const Labels& labels = {}) {
      GaugeOf(name, help, labels).Set(static_cast<double>(value));
    };
    const auto count = [&](const char* name, const char* help, int64_t total) {
      Counter& counter = CounterOf(name, help);
      counter.Increment(static_cast<double>(total) - counter.Value());
    };
    set("ready", "1 while the health check says SERVING", now.ready);
    set("inflight_bytes", "Memory held for calls, requests and unread replies", now.memory.bytes);
    set("inflight_limit_bytes", "The value of --max_inflight_bytes", now.inflight_limit_bytes);
    set("queued_calls", "Calls that wait for memory", now.memory.queued);
    set("queued_requests", "Requests that wait for a stream", now.batcher.queued_jobs);
    set("regions", "Shared regions", now.regions);
    set("region_bytes", "The size of all shared regions", now.region_bytes);
    set("resident_memory_bytes", "The process's resident memory", ResidentBytes());
    count("tls_reload_failures_total", "Reloads of the TLS files that failed",
          *tls_reload_failures_);
    count("log_lines_dropped_total", "Log lines over the rate limit", DroppedLogLines());
    if (const std::optional<Peers::Counts>& peers = now.connections) {
      set("connections", "Open connections", peers->open);
      set("paused_connections", "Connections that wait for memory to receive", now.memory.paused);
      count("connections_total", "Connections accepted", peers->accepted);
      count("evicted_connections_total", "Connections closed to make room", peers->evicted);
      count("tls_handshake_failures_total", "TLS handshakes that failed", peers->failed_handshakes);
    }
    for (size_t i = 0; i < devices_.size(); ++i) {
      const Labels& labels = devices_[i].labels;
      set("streams_busy", "Streams that are running a batch", now.batcher.busy_lanes[i], labels);
      const auto gpu = devices_[i].gpu ? devices_[i].gpu->Read() : std::nullopt;
      if (!gpu) continue;
      set("gpu_memory_used_bytes", "GPU memory that all processes use", gpu->used_bytes, labels);
      set("gpu_memory_total_bytes", "The GPU's memory", gpu->total_bytes, labels);
      if (!gpu->utilization) continue;
      set("gpu_utilization_ratio", "The share of time that a kernel ran", *gpu->utilization,
          labels);
    }
    return registry_.Collect();
  }

 private:
  struct PairSeries {
    std::once_flag made;
    Counter *requests{}, *elements{}, *input_bytes{}, *output_bytes{}, *overflows{}, *nans{};
  };
  struct DeviceSeries {
    Labels labels;
    std::string uuid;
    Counter *batches{}, *launches{}, *busy_seconds{};
    std::optional<GpuMonitor> gpu;
  };

  template <typename Builder>
  auto& FamilyOf(Builder builder, const char* name, const char* help) {
    return builder.Name(absl::StrCat("narrowcast_", name)).Help(help).Register(registry_);
  }
  Counter& CounterOf(const char* name, const char* help, const Labels& labels = {}) {
    return FamilyOf(prometheus::BuildCounter(), name, help).Add(labels);
  }
  Gauge& GaugeOf(const char* name, const char* help, const Labels& labels = {}) {
    return FamilyOf(prometheus::BuildGauge(), name, help).Add(labels);
  }
  Histogram& HistogramOf(const char* name, const char* help,
                         const Histogram::BucketBoundaries& bounds, const Labels& labels = {}) {
    return FamilyOf(prometheus::BuildHistogram(), name, help).Add(labels, bounds);
  }
  Histogram& Stage(const char* stage) {
    return HistogramOf("stage_duration_seconds", "Time in each stage", Powers(10e-6, 2, 21),
                       {{"stage", stage}});
  }

  Counter& Requests(absl::StatusCode code, const Cast& cast) {
    Labels labels = PairLabels(cast);
    labels["code"] = absl::StatusCodeToString(code);
    return CounterOf("requests_total", "Requests, and pieces of streams, that have ended", labels);
  }

  const PairSeries& Pair(const Cast& cast) {
    PairSeries& pair = pairs_[IndexOf(cast.from)][IndexOf(cast.to)];
    std::call_once(pair.made, [&] {
      const Labels labels = PairLabels(cast);
      pair.requests = &Requests(absl::StatusCode::kOk, cast);
      pair.elements = &CounterOf("elements_total", "Elements converted", labels);
      pair.input_bytes = &CounterOf("input_bytes_total", "Their size before", labels);
      pair.output_bytes = &CounterOf("output_bytes_total", "Their size after", labels);
      pair.overflows = &CounterOf("overflows_total", "Elements that overflowed", labels);
      pair.nans = &CounterOf("nans_total", "Elements that were NaN", labels);
    });
    return pair;
  }

  void AddDevice(const engine::Device& device) {
    const Labels labels = {{"device", device.info().name}};
    GaugeOf("streams", "The size of the stream pool", labels)
        .Set(static_cast<double>(device.lanes().size()));
    devices_.push_back(
        {.labels = labels,
         .uuid = device.info().uuid,
         .batches = &CounterOf("batches_total", "Batches run", labels),
         .launches = &CounterOf("kernel_launches_total", "Kernels launched or called", labels),
         .busy_seconds = &CounterOf("stream_busy_seconds_total", "Time on lease", labels)});
  }

  prometheus::Registry registry_;
  std::function<Readings()> read_;
  const std::shared_ptr<std::atomic<int64_t>> tls_reload_failures_ =
      std::make_shared<std::atomic<int64_t>>();
  std::array<std::array<PairSeries, kFormats.size()>, kFormats.size()> pairs_;
  std::vector<DeviceSeries> devices_;
  Histogram& queue_seconds_ = Stage("queue");
  Histogram& staging_seconds_ = Stage("staging");
  Histogram& device_seconds_ = Stage("device");
  Histogram& total_seconds_ = Stage("total");
  Histogram& batch_requests_ =
      HistogramOf("batch_requests", "Requests, or pieces of them, in a batch", Powers(1, 2, 12));
  Histogram& batch_bytes_ =
      HistogramOf("batch_bytes", "Inputs, outputs and scales in a batch", Powers(4096, 4, 10));
  Counter& stalled_ = CounterOf("stalled_calls_total", "Calls ended for a slow transfer");
};

// Holds each thread's records back until there are many, or a scrape comes. All threads share the
// series, so updating them in a row saves moving their cache lines for every request.
class Metrics::Backlog {
 public:
  explicit Backlog(Series& series) : series_(series) {}

  template <typename Record>
  void Add(const Record& record) {
    constexpr size_t kMostHeld = 128;
    Shard& shard = shards_.mine();
    const absl::MutexLock lock(shard.mutex);
    shard.records.emplace_back(record);
    if (shard.records.size() == kMostHeld) Flush(shard);
  }

  std::vector<prometheus::MetricFamily> Collect() {
    for (Shard& shard : shards_) {
      const absl::MutexLock lock(shard.mutex);
      Flush(shard);
    }
    return series_.Collect();
  }

 private:
  struct Shard {
    absl::Mutex mutex;
    std::vector<std::variant<RequestRecord, engine::BatchStats>> records ABSL_GUARDED_BY(mutex);
  };

  void Flush(Shard& shard) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.mutex) {
    for (const auto& held : shard.records) {
      std::visit([this](const auto& record) { series_.Record(record); }, held);
    }
    shard.records.clear();
  }

  Series& series_;
  Sharded<Shard> shards_;
};

Metrics::Metrics(const engine::Devices& devices)
    : series_(std::make_unique<Series>(devices)), backlog_(std::make_unique<Backlog>(*series_)) {}
Metrics::~Metrics() = default;

absl::StatusOr<std::string> Metrics::Expose(const std::string& address,
                                            std::function<Readings()> read) {
  series_->StartReading(std::move(read));
  const auto scrape = [this] {
    return prometheus::TextSerializer().Serialize(backlog_->Collect());
  };
  ABSL_ASSIGN_OR_RETURN(endpoint_, ScrapeServer::Start(address, scrape));
  return endpoint_->address();
}

void Metrics::StopExposing() { endpoint_.reset(); }
void Metrics::Record(const RequestRecord& request) { backlog_->Add(request); }
void Metrics::Record(const engine::BatchStats& batch) { backlog_->Add(batch); }
void Metrics::CountStalledCall() { series_->CountStalledCall(); }
std::shared_ptr<std::atomic<int64_t>> Metrics::tls_reload_failures() const {
  return series_->tls_reload_failures();
}

}  // namespace narrowcast::server
