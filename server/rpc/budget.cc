#include "narrowcast/server/rpc/budget.h"

#include <algorithm>
#include <utility>

namespace narrowcast::server {

Budget::Budget(const Options& options)
    : limit_bytes_(options.limit_bytes),
      admission_bytes_(std::min(options.admission_bytes, limit_bytes_)),
      spare_bytes_(std::min(admission_bytes_, limit_bytes_ - admission_bytes_)),
      max_queued_(options.max_queued) {}

Budget::Answer Budget::Admit(Claim& claim, OnGrant on_grant) {
  const absl::MutexLock lock(mutex_);
  const bool waits = !arriving_.empty() || !Fits(claim, admission_bytes_);
  if (waits && std::ssize(arriving_) >= max_queued_) return Answer::kRefused;
  return Ask(claim, admission_bytes_, arriving_, std::move(on_grant));
}

Budget::Answer Budget::Resize(Claim& claim, int64_t bytes, OnGrant on_grant) {
  if (bytes > max_claim_bytes()) return Answer::kRefused;
  mutex_.lock();
  Answer answer = Answer::kGranted;
  if (bytes <= claim.bytes_) {
    Set(claim, bytes);
  } else {
    answer = Ask(claim, bytes, growing_, std::move(on_grant));
  }
  GrantWaitersAndUnlock();
  return answer;
}

void Budget::Release(Claim& claim) {
  mutex_.lock();
  if (claim.line_ != nullptr) claim.line_->erase(claim.place_);
  Set(claim, 0);
  GrantWaitersAndUnlock();
}

Budget::Usage Budget::usage() const {
  const absl::MutexLock lock(mutex_);
  return {.bytes = used_bytes_, .queued = std::ssize(arriving_) + std::ssize(growing_)};
}

void Budget::Set(Claim& claim, int64_t bytes) {
  used_bytes_ += bytes - claim.bytes_;
  claim.bytes_ = bytes;
}

bool Budget::Fits(const Claim& claim, int64_t bytes) const {
  if (claim.bytes_ > 0) return used_bytes_ + bytes - claim.bytes_ <= limit_bytes_;
  return growing_.empty() && used_bytes_ + bytes + spare_bytes_ <= limit_bytes_;
}

Budget::Answer Budget::Ask(Claim& claim, int64_t bytes, Line& line, OnGrant on_grant) {
  if (line.empty() && Fits(claim, bytes)) {
    Set(claim, bytes);
    return Answer::kGranted;
  }
  claim.line_ = &line;
  claim.place_ = line.insert(line.end(), {&claim, bytes, std::move(on_grant)});
  return Answer::kQueued;
}

void Budget::GrantWaitersAndUnlock() {
  Line granted;
  for (Line* line : {&growing_, &arriving_}) {
    while (!line->empty() && Fits(*line->front().claim, line->front().bytes)) {
      Set(*line->front().claim, line->front().bytes);
      line->front().claim->line_ = nullptr;
      granted.splice(granted.end(), *line, line->begin());
    }
  }
  mutex_.unlock();
  for (Waiter& waiter : granted) waiter.on_grant();
}

}  // namespace narrowcast::server
