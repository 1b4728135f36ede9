// Numbered parts of one piece of work, which any threads that come by do together. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace narrowcast::checkpoint {

class SharedParts {
 public:
  // Does parts until none is left or one has failed. All callers give the same `count`.
  // Returns true to the one that ended the last part, if all went well.
  bool Join(int64_t count, absl::FunctionRef<absl::Status(int64_t)> run) {
    mutex_.lock();
    bool last = false;
    while (started_ < count && status_.ok()) {
      const int64_t part = started_++;
      mutex_.unlock();
      const absl::Status status = run(part);
      mutex_.lock();
      status_.Update(status);
      last = ++ended_ == count && status_.ok();
    }
    mutex_.unlock();
    return last;
  }

  absl::Status status() const {
    const absl::MutexLock lock(mutex_);
    return status_;
  }

  // After Join, waits for the parts that other threads have.
  absl::Status Await() const {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &SharedParts::IsIdle));
    return status_;
  }

 private:
  bool IsIdle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return ended_ == started_; }

  mutable absl::Mutex mutex_;
  int64_t started_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::checkpoint
