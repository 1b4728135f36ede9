#include "narrowcast/server/rpc/call_set.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace narrowcast::server {

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

void CallSet::Add(const std::shared_ptr<Call>& call) {
  absl::ReleasableMutexLock lock(mutex_);
  calls_[call.get()] = call;
  const absl::Status ended = ended_;
  const bool draining = draining_;
  lock.Release();
  if (!ended.ok()) call->End(ended);
  if (draining) call->WindDown();
}

void CallSet::Remove(Call& call) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto removed = calls_.extract(&call);
  lock.Release();
}

void CallSet::EndStalled(absl::Time cutoff) {
  for (const std::shared_ptr<Call>& call : Snapshot()) call->EndIfStalled(cutoff);
}

void CallSet::EndAll(const absl::Status& status) {
  {
    const absl::MutexLock lock(mutex_);
    ended_.Update(status);
  }
  for (const std::shared_ptr<Call>& call : Snapshot()) call->End(status);
}

void CallSet::Drain(absl::Time deadline) {
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
  }
  for (const std::shared_ptr<Call>& call : Snapshot()) call->WindDown();
  // Calls that were on their way when the connections were told to close arrive in the first wait.
  do {
    absl::SleepFor(absl::Milliseconds(10));
  } while (absl::Now() < deadline && !std::ranges::all_of(Snapshot(), &Call::is_standing));
  EndAll(ShuttingDown());
}

std::vector<std::shared_ptr<Call>> CallSet::Snapshot() const {
  const absl::MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Call>> calls;
  calls.reserve(calls_.size());
  for (const auto& [key, call] : calls_) calls.push_back(call);
  return calls;
}

}  // namespace narrowcast::server
