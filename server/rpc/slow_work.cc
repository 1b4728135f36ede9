#include "narrowcast/server/rpc/slow_work.h"

#include <utility>

#include "absl/time/clock.h"
#include "narrowcast/server/transport/turn.h"

namespace narrowcast::server {

// One more thread than cores, since pinning a region mostly waits.
SlowWork::SlowWork(engine::Batcher& batcher, int cores) : batcher_(batcher), max_helpers_(cores) {
  while (std::ssize(threads_) <= cores) threads_.emplace_back(&SlowWork::Work, this);
}

SlowWork::~SlowWork() {
  while (unfinished_turns_ > 0) absl::SleepFor(absl::Milliseconds(1));
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void SlowWork::Submit(std::shared_ptr<engine::Job> job) {
  if (!Turn::active()) return batcher_.Submit(std::move(job));
  // A turn serves one server: only the program installs the event engine, and it runs just one.
  thread_local Jobs gathered;
  gathered.push_back(std::move(job));
  if (gathered.size() > 1) return;
  ++unfinished_turns_;
  Turn::Add(Turn::Stage::kSlow, [this] {
    Help(std::exchange(gathered, {}));
    --unfinished_turns_;
  });
}

void SlowWork::Help(Jobs jobs) {
  if (++helpers_ <= max_helpers_) {
    batcher_.SubmitAndHelp(std::move(jobs));
  } else {
    for (std::shared_ptr<engine::Job>& job : jobs) batcher_.Submit(std::move(job));
  }
  --helpers_;
}

void SlowWork::RunElsewhere(absl::AnyInvocable<void()> work) {
  const absl::MutexLock lock(mutex_);
  queue_.push_back(std::move(work));
}

void SlowWork::Work() {
  while (true) {
    absl::ReleasableMutexLock lock(mutex_, absl::Condition(this, &SlowWork::HasWorkOrStops));
    if (queue_.empty()) return;
    absl::AnyInvocable<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.Release();
    work();
  }
}

}  // namespace narrowcast::server
