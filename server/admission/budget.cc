#include "narrowcast/server/admission/budget.h"

#include <algorithm>
#include <utility>

#include "narrowcast/server/admission/budget_change.h"

namespace narrowcast::server {
namespace {

// Enough for a connection's small calls and health checks.
constexpr int64_t kLightBufferBytes = 4 * Budget::kSmallBytes;
constexpr int64_t kLightCallBytes = 8 * Budget::kCallBytes;

int64_t CeilingBytes(const Budget::Options& options) {
  // The windows of a full queue fit half the limit, unless that is so small that they are at their
  // least size.
  const int64_t half = options.limit_bytes / 2;
  return options.limit_bytes + std::max(half, options.max_queued * options.window_bytes);
}

}  // namespace

Budget::Budget(const Options& options)
    : options_(options),
      message_bytes_(std::min(options.max_message_bytes + kSmallBytes, options.limit_bytes)),
      output_bytes_(std::min(message_bytes_, options.limit_bytes - message_bytes_)),
      reads_per_account_(std::max<int64_t>(options.limit_bytes / 2 / options.max_message_bytes, 1)),
      least_expected_bytes_(std::min(options.max_message_bytes, options.limit_bytes / 64)),
      ceiling_bytes_(CeilingBytes(options)),
      reserve_end_bytes_(ceiling_bytes_ - output_bytes_),
      pause_bytes_(reserve_end_bytes_ - reads_per_account_ * options.max_message_bytes),
      slow_bytes_per_review_(std::max<int64_t>(
          options.max_message_bytes * kReviewInterval / options.transfer_timeout, 1)),
      many_calls_bytes_(options.limit_bytes / 4 + options.max_queued * kCallBytes) {}

Budget::Answer Budget::Admit(Claim& claim, OnAnswer on_answer) {
  claim.listed_ = true;
  Change change(*this);
  Account& account = *claim.account_;
  const bool next =
      account.expected_bytes_ == 0 || (next_to_read_.empty() && HasRoomToRead(account));
  if (next && account.waiting_.empty() && HasTurn(account)) {
    Grant(claim, State::kReading, change);
    return Answer::kGranted;
  }
  if (!MakeRoomInQueue(account, State::kWaiting, change)) return Answer::kRefused;
  claim.on_answer_ = std::move(on_answer);
  Move(claim, State::kWaiting);
  OfferTurns(account, change);
  return Answer::kQueued;
}

Budget::Answer Budget::Resize(Claim& claim, int64_t bytes, int64_t received_bytes,
                              OnAnswer on_answer) {
  if (bytes > max_claim_bytes()) return Answer::kRefused;
  if (!claim.listed_ && bytes <= kCallBytes && !exhausted()) {
    total_bytes_ += claim.bytes_ = bytes - received_bytes;
    return Answer::kGranted;
  }
  claim.listed_ = true;
  Change change(*this);
  Account& account = *claim.account_;
  if (account.measured()) {
    if (claim.state_ != State::kConverting) {
      account.expected_bytes_ = received_bytes <= kSmallBytes
                                    ? 0
                                    : std::clamp(received_bytes - received_bytes % kSmallBytes,
                                                 least_expected_bytes_, options_.max_message_bytes);
    }
    account.request_bytes_ += received_bytes - std::exchange(claim.request_bytes_, received_bytes);
    bytes -= received_bytes;
  }
  const int64_t growth = bytes - claim.bytes_;
  const bool granted = claim.state_ == State::kConverting ||
                       ((growth <= kSmallBytes || next_to_grow_.empty()) && HasRoomToGrow(growth));
  Answer answer = Answer::kGranted;
  if (granted) {
    Move(claim, State::kConverting);
    SetBytes(claim, bytes);
  } else if (MakeRoomInQueue(account, State::kGrowing, change)) {
    answer = Answer::kQueued;
    Move(claim, State::kGrowing);
    claim.wanted_bytes_ = bytes;
    claim.on_answer_ = std::move(on_answer);
  } else {
    answer = Answer::kRefused;
    Move(claim, State::kNew);
  }
  OfferTurns(account, change);
  return answer;
}

// A request that has been read goes before any that has not, since its upload would be wasted.
bool Budget::MakeRoomInQueue(Account& account, State entering, Change& change) {
  if (queued_claims_ < options_.max_queued) return true;
  const bool has_share = by_queued_.empty() || by_queued_.rbegin()->first <= account.queued() + 1;
  Account& loser = has_share ? account : *by_queued_.rbegin()->second;
  if (&loser == &account && (entering == State::kWaiting || loser.waiting_.empty())) return false;
  Claim& displaced = *(loser.waiting_.empty() ? loser.growing_ : loser.waiting_).back();
  Move(displaced, State::kNew);
  change.Tell(displaced, Answer::kRefused);
  OfferTurns(loser, change);
  return true;
}

void Budget::KeepForReply(Claim& claim, int64_t bytes) {
  const Change change(*this);
  claim.account_->request_bytes_ -= std::exchange(claim.request_bytes_, 0);
  SetBytes(claim, bytes);
  Move(claim, State::kReplying);
}

Budget::Usage Budget::usage() const {
  const absl::MutexLock lock(mutex_);
  return {.bytes = total_bytes_, .queued = queued_claims_, .paused = std::ssize(paused_)};
}

// This and Leave keep every list and total that depends on a claim's state.
void Budget::Move(Claim& claim, State state) {
  Leave(claim);
  Account& account = *claim.account_;
  claim.state_ = state;
  claim.since_ = reviews_;
  if (state == State::kWaiting) {
    claim.place_ = account.waiting_.insert(account.waiting_.end(), &claim);
    CountQueued(account, 1);
  } else if (state == State::kReading && account.measured()) {
    account.reading_.push_back(&claim);
    expected_bytes_ += claim.expected_bytes_ = account.expected_bytes_;
  } else if (state == State::kGrowing) {
    if (account.growing_.empty()) {
      account.place_to_grow_ = next_to_grow_.insert(next_to_grow_.end(), &account);
    }
    claim.place_ = account.growing_.insert(account.growing_.end(), &claim);
    CountQueued(account, 1);
  } else if (state == State::kReplying) {
    account.reply_bytes_ += claim.bytes_;
    reply_bytes_ += claim.bytes_;
  }
}

void Budget::Leave(Claim& claim) {
  Account& account = *claim.account_;
  if (claim.state_ == State::kWaiting) {
    account.waiting_.erase(claim.place_);
    CountQueued(account, -1);
  } else if (claim.state_ == State::kReading && account.measured()) {
    std::erase(account.reading_, &claim);
    expected_bytes_ -= claim.expected_bytes_;
    if (account.reading_.empty()) TakeReserveBack(account);
  } else if (claim.state_ == State::kGrowing) {
    account.growing_.erase(claim.place_);
    CountQueued(account, -1);
    if (account.growing_.empty()) next_to_grow_.erase(account.place_to_grow_);
  } else if (claim.state_ == State::kReplying) {
    account.reply_bytes_ -= claim.bytes_;
    reply_bytes_ -= claim.bytes_;
  }
}

void Budget::CountQueued(Account& account, int64_t added) {
  queued_claims_ += added;
  by_queued_.erase({account.queued() - added, &account});
  if (account.queued() > 0) by_queued_.emplace(account.queued(), &account);
}

void Budget::SetBytes(Claim& claim, int64_t bytes) {
  const int64_t growth = bytes - std::exchange(claim.bytes_, bytes);
  claim.account_->claimed_bytes_ += growth;
  claimed_bytes_ += growth;
  total_bytes_ += growth;
}

void Budget::Grant(Claim& claim, State state, Change& change) {
  if (state == State::kConverting) SetBytes(claim, claim.wanted_bytes_);
  if (state == State::kReading && !claim.account_->measured()) SetBytes(claim, message_bytes_);
  Move(claim, state);
  change.Tell(claim, Answer::kGranted);
}

// One that has the reserve starts nothing, so that it is sure to give the reserve back.
bool Budget::HasTurn(const Account& account) const {
  return std::ssize(account.reading_) < reads_per_account_ && account.reserve_reads_ == 0;
}

bool Budget::HasRoomToRead(const Account& account) const {
  if (!next_to_grow_.empty()) return false;
  if (!account.measured()) return claimed_bytes_ + max_claim_bytes() <= options_.limit_bytes;
  // With nothing else under way, waiting would free nothing.
  if (expected_bytes_ == 0 && claimed_bytes_ <= options_.limit_bytes / 4) return true;
  // On average a message in progress is half there, so this seldom leads to a pause.
  return total_bytes_ < pause_bytes_ &&
         expected_bytes_ + account.expected_bytes_ <= options_.limit_bytes;
}

bool Budget::HasRoomToGrow(int64_t growth) const {
  if (growth <= kSmallBytes) return growth <= 0 || total_bytes_ + growth <= bound_bytes();
  if (claimed_bytes_ + growth > options_.limit_bytes) return false;
  // If the memory is all in requests, converting one is the only way to free any.
  return total_bytes_ + growth <= ceiling_bytes_ || claimed_bytes_ <= options_.limit_bytes / 16;
}

// Starts the reads that need no room, and has the account wait for room if it has more.
void Budget::OfferTurns(Account& account, Change& change) {
  while (!account.waiting_.empty() && HasTurn(account)) {
    if (account.expected_bytes_ > 0) {
      if (account.place_to_read_) return;
      account.place_to_read_ = next_to_read_.insert(next_to_read_.end(), &account);
      return;
    }
    Grant(*account.waiting_.front(), State::kReading, change);
  }
  if (account.place_to_read_) next_to_read_.erase(*std::exchange(account.place_to_read_, {}));
}

void Budget::StartNextRead(Account& account, Change& change) {
  next_to_read_.erase(*std::exchange(account.place_to_read_, {}));
  Grant(*account.waiting_.front(), State::kReading, change);
  OfferTurns(account, change);
}

void Budget::TakeReserveBack(Account& account) {
  reserve_reads_lent_ -= account.reserve_reads_.exchange(0);
}

void Budget::ResumeSockets(Change& change) {
  bool may_lend = total_bytes_ < reserve_end_bytes_;
  for (auto place = paused_.begin(); place != paused_.end();) {
    Account& account = **place;
    if (may_lend && !account.MayReceive()) {
      const int64_t reads = std::max<int64_t>(std::ssize(account.reading_), 1);
      may_lend = reserve_reads_lent_ + reads <= reads_per_account_;  // First come, first served.
      if (may_lend) reserve_reads_lent_ += reads - account.reserve_reads_.exchange(reads);
      OfferTurns(account, change);
    }
    if (!account.MayReceive()) {
      ++place;
      continue;
    }
    change.Defer(std::exchange(account.resume_, nullptr));
    place = paused_.erase(place);
  }
}

// Work that is further along goes first, since finishing it is what frees memory.
void Budget::Dispatch(Change& change) {
  while (!next_to_grow_.empty()) {
    Claim& claim = *next_to_grow_.front()->growing_.front();
    if (!HasRoomToGrow(claim.wanted_bytes_ - claim.bytes_)) break;
    next_to_grow_.splice(next_to_grow_.end(), next_to_grow_, next_to_grow_.begin());
    Grant(claim, State::kConverting, change);
  }
  ResumeSockets(change);
  while (!next_to_read_.empty() && HasRoomToRead(*next_to_read_.front())) {
    StartNextRead(*next_to_read_.front(), change);
  }
  // Small requests for large outputs are read at once, and so could keep all others from being
  // read. While the memory is in outputs, connections that have none get one read at a time.
  if (expected_bytes_ > 0 || total_bytes_ - claimed_bytes_ > options_.limit_bytes / 2) return;
  const auto left_out = std::ranges::find_if(next_to_read_, [](const Account* account) {
    return account->measured() && account->claimed_bytes_ == 0 && account->growing_.empty();
  });
  if (left_out != next_to_read_.end()) StartNextRead(**left_out, change);
}

Budget::Account::Account(std::shared_ptr<Budget> budget, uint64_t id, Kind kind)
    : budget_(std::move(budget)),
      id_(id),
      kind_(kind),
      expected_bytes_(budget_->options_.max_message_bytes) {
  const absl::MutexLock lock(budget_->mutex_);
  place_ = budget_->accounts_.insert(budget_->accounts_.end(), this);
}

// It has no claims, and a paused socket's callback keeps it alive, so it is in no other list.
Budget::Account::~Account() {
  const absl::MutexLock lock(budget_->mutex_);
  budget_->TakeReserveBack(*this);
  budget_->accounts_.erase(place_);
}

void Budget::Account::ChargeBuffer(int64_t bytes) {
  buffer_bytes_ += bytes;
  budget_->total_bytes_ += bytes;
}

Budget::Account::NewCall Budget::Account::AddCall(int64_t bytes) {
  ++calls_;
  budget_->total_bytes_ += bytes;
  const bool light = (call_bytes_ += bytes) <= kLightCallBytes;
  const bool few = (budget_->call_bytes_ += bytes) <= budget_->many_calls_bytes_ + kSmallCallBytes;
  // What a new call sends unasked is no sign that the reads in progress are moving.
  CountTraffic(-budget_->options_.window_bytes);
  return {.has_room = light || few,
          .arrived_whole = measured() && ++calls_added_ > last_unfinished_call_};
}

void Budget::Account::RemoveCall(int64_t bytes) {
  --calls_;
  call_bytes_ -= bytes;
  budget_->call_bytes_ -= bytes;
  budget_->total_bytes_ -= bytes;
}

bool Budget::Account::MayReceive() const {
  const int64_t total = budget_->total_bytes_;
  return total < budget_->pause_bytes_ ||
         (reserve_reads_ > 0 && total < budget_->reserve_end_bytes_) ||
         (buffer_bytes_ < kLightBufferBytes && total < budget_->bound_bytes()) || closed_;
}

void Budget::Account::AwaitRoom(absl::AnyInvocable<void()> resume) {
  Budget& budget = *budget_;
  const Change change(budget);
  resume_ = std::move(resume);
  paused_lately_ = true;
  budget.paused_.push_back(this);
}

void Budget::Account::Close() {
  closed_ = true;
  Budget& budget = *budget_;
  absl::ReleasableMutexLock lock(budget.mutex_);
  if (resume_ == nullptr) return;
  std::erase(budget.paused_, this);
  absl::AnyInvocable<void()> resume = std::exchange(resume_, nullptr);
  lock.Release();
  resume();
}

Budget::Claim::~Claim() {
  Budget& budget = *account_->budget_;
  if (!listed_) {
    budget.total_bytes_ -= bytes_;
    return;
  }
  Change change(budget);
  budget.Move(*this, State::kNew);
  budget.SetBytes(*this, 0);
  account_->request_bytes_ -= request_bytes_;
  budget.OfferTurns(*account_, change);
}

}  // namespace narrowcast::server
