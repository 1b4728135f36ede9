// Bounds the memory that calls hold. Thread-safe.
//
// A message's size is unknown until it has been read, so a call is admitted with room for the
// largest one, and then resizes its claim to what it really needs. That may be more, for the
// output. Admission always leaves a spare share for growth, so some call can always finish.
#pragma once

#include <cstdint>
#include <list>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace narrowcast::server {

class Budget {
 public:
  struct Options {
    int64_t limit_bytes = 0;
    int64_t admission_bytes = 0;
    int64_t max_queued = 0;
  };
  struct Usage {
    int64_t bytes = 0;
    int64_t queued = 0;
  };
  enum class Answer : uint8_t { kGranted, kQueued, kRefused };

  // Runs, with no lock held, on the thread that freed the memory. So resize or destroy a claim
  // only where you hold no lock that this takes.
  using OnGrant = absl::AnyInvocable<void()>;

  class Claim;

  explicit Budget(const Options& options);

  // First come, first served. Refused if the queue is full.
  Answer Admit(Claim& claim, OnGrant on_grant);
  // For an admitted claim. Growth goes before any admission. Refused if over max_claim_bytes().
  Answer Resize(Claim& claim, int64_t bytes, OnGrant on_grant = nullptr);

  int64_t max_claim_bytes() const { return admission_bytes_ + spare_bytes_; }
  Usage usage() const;

 private:
  struct Waiter {
    Claim* claim = nullptr;
    int64_t bytes = 0;
    OnGrant on_grant;
  };
  using Line = std::list<Waiter>;

  void Release(Claim& claim);
  void Set(Claim& claim, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Fits(const Claim& claim, int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Answer Ask(Claim& claim, int64_t bytes, Line& line, OnGrant on_grant)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GrantWaitersAndUnlock() ABSL_UNLOCK_FUNCTION(mutex_);

  const int64_t limit_bytes_;
  const int64_t admission_bytes_;
  const int64_t spare_bytes_;
  const int64_t max_queued_;

  mutable absl::Mutex mutex_;
  int64_t used_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Line growing_ ABSL_GUARDED_BY(mutex_);
  Line arriving_ ABSL_GUARDED_BY(mutex_);
};

// Destroying it frees its bytes, and its place in the queue.
class Budget::Claim {
 public:
  explicit Claim(Budget& budget) : budget_(budget) {}
  ~Claim() { budget_.Release(*this); }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

 private:
  friend class Budget;

  Budget& budget_;
  int64_t bytes_ = 0;
  Line* line_ = nullptr;  // While it waits.
  Line::iterator place_;
};

}  // namespace narrowcast::server
