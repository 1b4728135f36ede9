// The calls in progress, so that the server can reach them all. Thread-safe.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "narrowcast/server/rpc/call.h"
#include "narrowcast/server/sharded.h"

namespace narrowcast::server {

absl::Status ShuttingDown();

struct CallShard {
  absl::Mutex mutex;
  std::unordered_map<Call*, std::shared_ptr<Call>> calls ABSL_GUARDED_BY(mutex);
  bool draining ABSL_GUARDED_BY(mutex) = false;
  absl::Status ended ABSL_GUARDED_BY(mutex);
};

class CallSet {
 public:
  // Keeps the call alive until it is removed. It is at once told whatever the others have been.
  void Add(const std::shared_ptr<Call>& call);
  void Remove(Call& call);

  std::vector<std::shared_ptr<Call>> Snapshot();

  // Ends the calls that need the devices, now and from now on.
  void EndService(const absl::Status& status);
  // Waits for the conversions to finish, and ends the service then or at the deadline.
  void Drain(absl::Time deadline);

 private:
  Sharded<CallShard> shards_;
};

}  // namespace narrowcast::server
