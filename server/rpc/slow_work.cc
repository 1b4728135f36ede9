#include "narrowcast/server/rpc/slow_work.h"

#include <grpc/event_engine/event_engine.h>

#include <utility>

#include "absl/time/clock.h"
#include "narrowcast/server/transport/turn.h"

namespace narrowcast::server {

SlowWork::~SlowWork() {
  while (unfinished_ > 0) absl::SleepFor(absl::Milliseconds(1));
}

absl::AnyInvocable<void()> SlowWork::Counted(absl::AnyInvocable<void()> work) {
  ++unfinished_;
  return [this, work = std::move(work)]() mutable {
    std::exchange(work, nullptr)();
    --unfinished_;
  };
}

void SlowWork::Submit(std::shared_ptr<Job> job) {
  // A turn serves one server: only the program installs the event engine, and it runs just one.
  thread_local Jobs gathered;
  gathered.push_back(std::move(job));
  if (gathered.size() > 1) return;
  Turn::Add(Turn::Stage::kSlow, Counted([this] { Help(std::exchange(gathered, {})); }));
}

void SlowWork::Help(Jobs jobs) {
  if (++helpers_ <= max_helpers_) {
    engine_.SubmitAndHelp(std::move(jobs));
  } else {
    for (std::shared_ptr<Job>& job : jobs) engine_.Submit(std::move(job));
  }
  --helpers_;
}

void SlowWork::RunElsewhere(absl::AnyInvocable<void()> work) {
  // Unlike Run, a timer always goes to gRPC's own pool.
  grpc_event_engine::experimental::GetDefaultEventEngine()->RunAfter({}, Counted(std::move(work)));
}

}  // namespace narrowcast::server
