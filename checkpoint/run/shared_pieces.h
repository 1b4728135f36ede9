// The numbered pieces of one tensor, which any threads that come by do together. Thread-safe.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace narrowcast::checkpoint {

class SharedPieces {
 public:
  // Does pieces until none is left or one has failed. All callers give the same `count`.
  // Returns true to the one that ended the last piece, if all went well, or to the first caller if
  // there are none.
  bool Join(int64_t count, absl::FunctionRef<absl::Status(int64_t)> run) {
    mutex_.lock();
    bool last = !std::exchange(joined_, true) && count == 0;
    while (started_ < count && status_.ok()) {
      const int64_t piece = started_++;
      mutex_.unlock();
      const absl::Status status = run(piece);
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

  // After Join, waits for the pieces that other threads have.
  absl::Status Await() const {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &SharedPieces::IsIdle));
    return status_;
  }

 private:
  bool IsIdle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return ended_ == started_; }

  mutable absl::Mutex mutex_;
  bool joined_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t started_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::checkpoint
