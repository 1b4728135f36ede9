#include "narrowcast/server/rpc/call_set.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace narrowcast::server {

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

void CallSet::Add(const std::shared_ptr<Call>& call) {
  CallShard& shard = shards_.mine();
  call->shard_ = &shard;
  absl::ReleasableMutexLock lock(shard.mutex);
  shard.calls[call.get()] = call;
  const absl::Status ended = shard.ended;
  const bool draining = shard.draining;
  lock.Release();
  if (!ended.ok()) call->OnServiceEnd(ended);
  if (draining) call->WindDown();
}

void CallSet::Remove(Call& call) {
  CallShard& shard = *call.shard_;
  absl::ReleasableMutexLock lock(shard.mutex);
  const auto removed = shard.calls.extract(&call);
  lock.Release();
}

void CallSet::EndService(const absl::Status& status) {
  for (CallShard& shard : shards_) {
    const absl::MutexLock lock(shard.mutex);
    shard.ended.Update(status);
  }
  for (const std::shared_ptr<Call>& call : Snapshot()) call->OnServiceEnd(status);
}

void CallSet::Drain(absl::Time deadline) {
  for (CallShard& shard : shards_) {
    const absl::MutexLock lock(shard.mutex);
    shard.draining = true;
  }
  for (const std::shared_ptr<Call>& call : Snapshot()) call->WindDown();
  // Calls that were on their way when the connections were told to close arrive in the first wait.
  do {
    absl::SleepFor(absl::Milliseconds(10));
  } while (absl::Now() < deadline && std::ranges::any_of(Snapshot(), &Call::is_conversion));
  EndService(ShuttingDown());
}

std::vector<std::shared_ptr<Call>> CallSet::Snapshot() {
  std::vector<std::shared_ptr<Call>> calls;
  for (CallShard& shard : shards_) {
    const absl::MutexLock lock(shard.mutex);
    for (const auto& [key, call] : shard.calls) calls.push_back(call);
  }
  return calls;
}

}  // namespace narrowcast::server
