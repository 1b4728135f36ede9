#include "narrowcast/client/cli/load.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace narrowcast::cli {
namespace {

// Counts latencies to within 0.3%, in the same memory however long a run is. Thread-safe.
class Latencies {
 public:
  void Add(absl::Duration latency) {
    const double doublings = std::log2(std::max(absl::ToDoubleNanoseconds(latency), 1.0));
    const auto step = static_cast<size_t>(std::lround(doublings * kStepsPerDoubling));
    counts_[std::min(step, counts_.size() - 1)].fetch_add(1, std::memory_order_relaxed);
  }

  // The one that has `rank` others before it, in order. There must be more than that.
  absl::Duration At(int64_t rank) const {
    int step = 0;
    while ((rank -= counts_[step]) >= 0) ++step;
    return absl::Nanoseconds(std::exp2(static_cast<double>(step) / kStepsPerDoubling));
  }

 private:
  static constexpr size_t kStepsPerDoubling = 128;
  std::array<std::atomic<int64_t>, 48 * kStepsPerDoubling> counts_{};
};

class Load {
 public:
  Load(const LoadOptions& options, const StartCall& start)
      : options_(options),
        start_(start),
        slots_(options.concurrency),
        running_(options.concurrency) {}

  LoadReport Run() {
    for (int slot = 0; slot < options_.concurrency; ++slot) Next(slot);
    running_.Wait();
    LoadReport report{.elapsed = std::max(absl::Now() - timed_from_, absl::Nanoseconds(1))};
    for (const Slot& slot : slots_) {
      report.calls += slot.calls;
      report.slowest = std::max(report.slowest, slot.slowest);
      report.failures += slot.failures;
      report.first_failure.Update(slot.first_failure);
    }
    if (report.calls == 0) return report;
    report.p50 = std::min(latencies_.At(report.calls / 2), report.slowest);
    report.p99 = std::min(latencies_.At(report.calls * 99 / 100), report.slowest);
    return report;
  }

 private:
  struct alignas(64) Slot {
    int64_t sequence = 0;
    absl::Time started;
    int64_t calls = 0;  // That were timed and right.
    absl::Duration slowest;
    int64_t failures = 0;
    absl::Status first_failure;
  };

  void Next(int index) {
    Slot& slot = slots_[index];
    slot.started = absl::Now();
    const bool timed = slot.started >= timed_from_;
    const bool stopped = options_.stop != nullptr && *options_.stop;
    if (stopped || slot.started >= timed_from_ + options_.duration ||
        (timed && calls_++ >= options_.max_calls)) {
      running_.DecrementCount();
      return;
    }
    start_(index, slot.sequence++, [this, index](auto check) { OnReply(index, check); });
  }

  void OnReply(int index, absl::FunctionRef<absl::Status()> check) {
    Slot& slot = slots_[index];
    const absl::Time now = absl::Now();
    if (const absl::Status status = check(); !status.ok()) {
      ++slot.failures;
      slot.first_failure.Update(status);
    } else if (now >= timed_from_) {
      ++slot.calls;
      slot.slowest = std::max(slot.slowest, now - slot.started);
      latencies_.Add(now - slot.started);
    }
    Next(index);
  }

  const LoadOptions& options_;
  const StartCall& start_;
  const absl::Time timed_from_ = absl::Now() + options_.warm_up;
  std::vector<Slot> slots_;
  Latencies latencies_;
  std::atomic<int64_t> calls_ = 0;
  absl::BlockingCounter running_;
};

}  // namespace

LoadReport RunLoad(const LoadOptions& options, const StartCall& start) {
  return Load(options, start).Run();
}

LoadReport RunBlockingLoad(const LoadOptions& options, const StartCall& call) {
  constexpr int kMostThreads = 64;
  absl::Mutex mutex;
  std::deque<std::function<void()>> waiting;  // An empty function ends a thread.
  const auto has_work = [&] { return !waiting.empty(); };
  const auto work = [&] {
    while (true) {
      mutex.LockWhen(absl::Condition(&has_work));
      const std::function<void()> next = std::move(waiting.front());
      waiting.pop_front();
      mutex.unlock();
      if (!next) return;
      next();
    }
  };
  std::vector<std::jthread> threads(std::min(options.concurrency, kMostThreads));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  const LoadReport report =
      RunLoad(options, [&](int slot, int64_t sequence, const Replied& replied) {
        const absl::MutexLock lock(mutex);
        waiting.emplace_back([=, &call] { call(slot, sequence, replied); });
      });
  const absl::MutexLock lock(mutex);
  waiting.resize(threads.size());
  return report;
}

std::string LoadReport::Json(double call_bytes) const {
  const nlohmann::ordered_json json = {{"calls", calls},
                                       {"failures", failures},
                                       {"seconds", absl::ToDoubleSeconds(elapsed)},
                                       {"calls_per_second", rate()},
                                       {"input_bytes_per_second", rate() * call_bytes},
                                       {"p50_seconds", absl::ToDoubleSeconds(p50)},
                                       {"p99_seconds", absl::ToDoubleSeconds(p99)},
                                       {"max_seconds", absl::ToDoubleSeconds(slowest)}};
  return json.dump();
}

std::string LoadReport::Text(double call_bytes) const {
  return absl::StrFormat(
      "%d calls right and %d failed in %.2f s: %.0f calls/s, %.3f GB/s in, p50 %.3f ms, p99 %.3f "
      "ms",
      calls, failures, absl::ToDoubleSeconds(elapsed), rate(), rate() * call_bytes / 1e9,
      absl::ToDoubleMilliseconds(p50), absl::ToDoubleMilliseconds(p99));
}

}  // namespace narrowcast::cli
