// The calls in progress, so that the server can end them. Thread-safe.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "narrowcast/server/sharded.h"

namespace narrowcast::server {

struct CallShard;

// These may be called on any thread, and after the call has ended.
class Call {
 public:
  virtual ~Call() = default;

  virtual void End(const absl::Status& status) = 0;
  // Ends the call if its client has been sending or reading a message since before `cutoff`.
  virtual void EndIfStalled(absl::Time /*cutoff*/) {}
  // Has a stream finish the pieces that it has, and take no more.
  virtual void WindDown() {}
  // Whether the call never ends by itself, and serves only the others.
  virtual bool is_standing() const { return false; }

 private:
  friend class CallSet;

  CallShard* shard_ = nullptr;
};

absl::Status ShuttingDown();

struct CallShard {
  absl::Mutex mutex;
  std::unordered_map<Call*, std::shared_ptr<Call>> calls ABSL_GUARDED_BY(mutex);
  bool draining ABSL_GUARDED_BY(mutex) = false;
  absl::Status ended ABSL_GUARDED_BY(mutex);
};

class CallSet {
 public:
  // Keeps the call alive until it is removed. It is at once ended or wound down if the others were.
  void Add(const std::shared_ptr<Call>& call);
  void Remove(Call& call);

  void EndStalled(absl::Time cutoff);
  void EndAll(const absl::Status& status);
  // Waits for the calls to finish, and ends those that are left at the deadline.
  void Drain(absl::Time deadline);

 private:
  std::vector<std::shared_ptr<Call>> Snapshot();

  Sharded<CallShard> shards_;
};

}  // namespace narrowcast::server
