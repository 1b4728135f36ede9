// The part of Budget that judges connections by their traffic.
#include <algorithm>
#include <functional>
#include <utility>

#include "narrowcast/server/admission/budget.h"
#include "narrowcast/server/admission/budget_change.h"

namespace narrowcast::server {
namespace {

// In reviews. The first is longer than most round trips.
constexpr int64_t kReadGrace = 3;
constexpr int64_t kEstimateLife = 10;
constexpr int64_t kEvictionGrace = 20;
constexpr int64_t kEvictionMemory = 40;

}  // namespace

std::vector<Budget::Eviction> Budget::Review() {
  Change change(*this);
  ++reviews_;
  // Even the reserve is full, and no conversion is about to free anything. Then a pause is no
  // longer an excuse for holding memory.
  const bool stuck = total_bytes_ >= reserve_end_bytes_ &&
                     claimed_bytes_ - reply_bytes_ <= options_.limit_bytes / 16;
  std::vector<Account*> slow;
  for (Account* account : accounts_) {
    if (!account->measured()) continue;
    // With this cap, a connection that stops counts as slow within half a second.
    const int64_t traffic =
        std::clamp<int64_t>(account->traffic_bytes_.exchange(0), 0, 32 * slow_bytes_per_review_);
    const int64_t rate = (3 * account->rate_ + traffic) / 4;
    const bool paused = std::exchange(account->paused_lately_, account->resume_ != nullptr);
    const bool excused = paused && !stuck;
    account->rate_ = excused ? std::max(account->rate_, rate) : rate;
    if (!paused) SetIdleReadsAside(*account, change);
    if (account->reading_.empty()) TakeReserveBack(*account);
    OfferTurns(*account, change);
    if (account->rate_ >= slow_bytes_per_review_) {
      account->evicted_until_ = 0;
    } else if (!excused || account->reading_.empty()) {
      slow.push_back(account);
    }
  }
  const bool short_of_memory =
      total_bytes_ >= pause_bytes_ || !next_to_grow_.empty() || call_bytes_ > many_calls_bytes_;
  return short_of_memory ? ChooseEvictions(slow) : std::vector<Eviction>();
}

void Budget::SetIdleReadsAside(Account& account, Change& change) {
  const auto old = [now = reviews_](const Claim* claim) {
    return now - claim->since_ >= kReadGrace;
  };
  // A few calls share the connection's rate. More are likely to be held back by the link.
  const int64_t sharing = std::clamp<int64_t>(account.calls_ - std::ssize(account.waiting_), 1, 4);
  const bool slow = account.rate_ < sharing * slow_bytes_per_review_;
  if (!slow) account.trial_reads_ = 0;
  while (slow && !account.reading_.empty() && old(account.reading_.front())) {
    Move(*account.reading_.front(), State::kSetAside);
    ++account.trial_reads_;
  }
  // Other traffic can hide an idle read. By now, what a read really holds is the better guide.
  for (Claim* claim : account.reading_) {
    if (reviews_ - claim->since_ < kEstimateLife) break;
    const int64_t lower = std::min(claim->expected_bytes_, least_expected_bytes_);
    expected_bytes_ += lower - std::exchange(claim->expected_bytes_, lower);
  }

  // Behind idle calls there are likely more. So for as long as the connection stays quiet, each
  // review starts twice as many as the last. And a large message fills its window at once, so on a
  // connection that holds less than that, every waiting call is small or idle.
  const bool none_large = account.buffer_bytes_ < kSmallBytes / 2;
  for (int64_t started = 0; started < account.trial_reads_ || none_large; ++started) {
    if (account.waiting_.empty() || !old(account.waiting_.front())) break;
    Grant(*account.waiting_.front(), State::kSetAside, change);
  }
  account.trial_reads_ =
      account.waiting_.empty() ? 0 : std::min(2 * account.trial_reads_, options_.max_queued);
}

// Leaves out what only waits for the server: whole requests, and the windows of waiting calls.
int64_t Budget::BytesHeldByClient(const Account& account) const {
  const int64_t arriving = account.buffer_bytes_ - account.request_bytes_ -
                           std::ssize(account.waiting_) * options_.window_bytes;
  return std::max<int64_t>(arriving, 0) + account.reply_bytes_ + account.call_bytes_ -
         account.queued() * kCallBytes;
}

std::vector<Budget::Eviction> Budget::ChooseEvictions(std::vector<Account*>& slow) {
  std::vector<std::pair<int64_t, Account*>> holders;
  int64_t held = 0;
  for (Account* account : slow) {
    held += holders.emplace_back(BytesHeldByClient(*account), account).first;
  }
  std::ranges::sort(holders, std::greater());
  std::vector<Eviction> evictions;
  for (const auto& [bytes, account] : holders) {
    if (held <= options_.limit_bytes / 4) break;
    held -= bytes;
    // Ending its transfers frees the memory only until its next requests have taken that again.
    if (std::exchange(account->evicted_until_, reviews_ + kEvictionMemory) < reviews_) {
      account->evicted_since_ = reviews_;
    }
    evictions.push_back({.account = account->id_,
                         .bytes = bytes,
                         .overdue = reviews_ - account->evicted_since_ >= kEvictionGrace});
  }
  return evictions;
}

}  // namespace narrowcast::server
