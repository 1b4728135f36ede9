// Keeps work that may block from holding up a turn's other work. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "narrowcast/server/batching/engine.h"

namespace narrowcast::server {

class SlowWork {
 public:
  // No more than `max_helpers` threads at once leave their sockets to run a batch.
  SlowWork(Engine& engine, int max_helpers) : engine_(engine), max_helpers_(max_helpers) {}
  // Waits for what was put off, which can outlast its call.
  ~SlowWork();
  SlowWork(const SlowWork&) = delete;
  SlowWork& operator=(const SlowWork&) = delete;

  // The jobs of one turn reach the engine together, and this thread runs their batch.
  void Submit(std::shared_ptr<Job> job);
  // For work that can take seconds. It runs on a thread that serves no socket.
  void RunElsewhere(absl::AnyInvocable<void()> work);

 private:
  using Jobs = std::vector<std::shared_ptr<Job>>;

  absl::AnyInvocable<void()> Counted(absl::AnyInvocable<void()> work);
  void Help(Jobs jobs);

  Engine& engine_;
  const int max_helpers_;
  std::atomic<int> helpers_ = 0;
  std::atomic<int> unfinished_ = 0;
};

}  // namespace narrowcast::server
