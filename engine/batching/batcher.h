// Runs jobs on devices, in batches. Thread-safe.
//
// A batch starts as soon as a lane is free, with whatever is waiting. So an idle batcher adds no
// delay, and batches grow by themselves under load. The one exception is that a worker leaves a few
// tiny jobs until a running batch as tiny as they are has ended, which costs less than a second
// launch. The first device error is latched: it fails every job, pending or yet to come, with
// UNAVAILABLE.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "narrowcast/engine/batching/work_queue.h"
#include "narrowcast/engine/devices/device.h"

namespace narrowcast::engine {

struct BatchStats {
  int device = 0;
  int64_t pieces = 0;
  int64_t bytes = 0;
  int launches = 0;
  absl::Duration staging;
  absl::Duration total;  // For which the lane was leased.
};

class Batcher {
 public:
  static constexpr int64_t kMinBatchBytes = int64_t{64} << 10;
  static constexpr int64_t kDefaultBatchBytes = int64_t{4} << 20;

  struct Options {
    // What a lane's buffer holds: inputs, outputs and scales together.
    int64_t max_batch_bytes = kDefaultBatchBytes;
    // How long small jobs wait for batch mates, and then only while another batch is running.
    absl::Duration max_batch_delay;
    // A batch that takes longer has hung, which counts as a device error.
    absl::Duration launch_timeout = absl::Seconds(30);
    // 1 turns batching off, to measure what it gains.
    int64_t max_batch_jobs = std::numeric_limits<int64_t>::max();
    absl::AnyInvocable<void(const BatchStats&) const> on_batch;
    // Given a function that makes one batch's Job::Done calls. It must call that.
    absl::AnyInvocable<void(absl::FunctionRef<void()>) const> around_callbacks =
        [](absl::FunctionRef<void()> callbacks) { callbacks(); };
    // Called once, before any job fails for it.
    absl::AnyInvocable<void(const absl::Status&) const> on_fault;
  };

  struct Load {
    int64_t queued_jobs = 0;
    std::vector<int> busy_lanes;  // For each device.
  };

  // From 1 to 64 devices.
  Batcher(Devices devices, Options options);
  // Fails the jobs that are still queued, and waits for those that are running.
  ~Batcher();
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;

  // Queues the job for a worker thread.
  void Submit(std::shared_ptr<Job> job);
  // The same, but if a lane is free the calling thread runs one batch itself. That saves waking a
  // worker, and finds the input still in this core's cache. Not for use inside a Job::Done.
  void SubmitAndHelp(std::vector<std::shared_ptr<Job>> jobs);

  // Fails the job now. Its running pieces, if any, run to their end.
  void Cancel(const std::shared_ptr<Job>& job, const absl::Status& status);

  const Devices& devices() const { return devices_; }
  Load load() const;

 private:
  enum class Runner : uint8_t { kWorker, kHelper };
  struct Slot {
    Lane* lane = nullptr;
    int device = 0;
    const std::vector<JobPiece>* batch = nullptr;  // While it is leased.
    int64_t bytes = 0;
    int ticks = 0;  // Of the watchdog, since it was leased.
  };
  struct Pool {
    std::vector<Slot*> free;  // The last has the warmest buffers.
    int busy = 0;
    int brief = 0;  // Of those, the ones whose batch is mostly launch overhead.
  };

  void Enqueue(std::span<std::shared_ptr<Job>> jobs, bool help);
  std::optional<int> LeastLoadedDeviceWithWork(Runner runner) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Time NextBatchAt(Runner runner) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Slot* TryLease(std::vector<JobPiece>& batch, Runner runner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWorkerIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunBatch(Slot& slot, std::vector<JobPiece>& batch);
  absl::Status Convert(const Slot& slot, std::vector<JobPiece>& batch) const;
  void Work();
  void Watch();
  void Fault(int device, const absl::Status& cause);

  const Devices devices_;
  const Options options_;
  std::vector<Slot> slots_;

  mutable absl::Mutex mutex_;
  absl::CondVar work_ready_;
  WorkQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<Pool> pools_ ABSL_GUARDED_BY(mutex_);
  int busy_lanes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool worker_waking_ ABSL_GUARDED_BY(mutex_) = false;
  int sleeping_workers_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time worker_alarm_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);  // Why no more jobs are taken.

  absl::Notification stopping_;
  std::vector<std::thread> threads_;
};

}  // namespace narrowcast::engine
