// Internal to Budget: holds its lock for one change, and then gives out what that change has freed.
#pragma once

#include <utility>

#include "absl/container/inlined_vector.h"
#include "narrowcast/server/admission/budget.h"

namespace narrowcast::server {

class ABSL_SCOPED_LOCKABLE Budget::Change {
 public:
  explicit Change(Budget& budget) ABSL_EXCLUSIVE_LOCK_FUNCTION(budget.mutex_) : budget_(budget) {
    budget.mutex_.lock();
  }
  ~Change() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    budget_.Dispatch(*this);
    budget_.mutex_.unlock();
    for (absl::AnyInvocable<void()>& callback : callbacks_) callback();
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  // Runs it once the lock has been released.
  void Defer(absl::AnyInvocable<void()> callback) { callbacks_.push_back(std::move(callback)); }

  // Does nothing for a claim whose owner is still asking, and so has not left a callback.
  void Tell(Claim& claim, Answer answer) {
    if (claim.on_answer_ == nullptr) return;
    Defer([tell = std::exchange(claim.on_answer_, nullptr), answer]() mutable { tell(answer); });
  }

 private:
  Budget& budget_;
  absl::InlinedVector<absl::AnyInvocable<void()>, 2> callbacks_;
};

}  // namespace narrowcast::server
