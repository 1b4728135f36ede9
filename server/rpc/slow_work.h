// Keeps work that may block from holding up the sockets, and so health checks. Thread-safe.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/engine/batching/batcher.h"

namespace narrowcast::server {

class SlowWork {
 public:
  // No more than `cores` threads at once leave their sockets to run a batch.
  SlowWork(engine::Batcher& batcher, int cores);
  // Waits for what was put off, which can outlast its call.
  ~SlowWork();
  SlowWork(const SlowWork&) = delete;
  SlowWork& operator=(const SlowWork&) = delete;

  // The jobs of one turn reach the batcher together, and this thread then runs their batch. Outside
  // a turn, the job is left to the batcher's own threads.
  void Submit(std::shared_ptr<engine::Job> job);
  // For work that can take seconds. It runs, in order, on threads that serve no socket.
  void RunElsewhere(absl::AnyInvocable<void()> work);

 private:
  using Jobs = std::vector<std::shared_ptr<engine::Job>>;

  void Help(Jobs jobs);
  void Work();
  bool HasWorkOrStops() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !queue_.empty();
  }

  engine::Batcher& batcher_;
  const int max_helpers_;
  std::atomic<int> helpers_ = 0;
  std::atomic<int> unfinished_turns_ = 0;

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace narrowcast::server
