// Bounds the memory that clients make the server hold, and decides whose turn is next. Thread-safe.
//
// gRPC does not say how large a message is, or whether it has begun, until all of it has arrived.
// And once a read has been started, HTTP/2's flow control lets the whole message in. So the budget
// has four controls:
//
//  1. When to start reading a request. A connection has a few reads in progress at a time, and
//     connections that send large messages take turns. A read that turns out to be idle or slow is
//     set aside: it goes on, but it no longer stands in another's way. A request that has arrived
//     whole needs no turn.
//  2. When to receive from a socket. Receive buffers are counted as they fill. Past the pause
//     level, only connections that hold little may receive, and those that have been lent the
//     reserve, which has room for all their reads in progress to finish.
//  3. When a whole request may have the memory for its output. Connections take turns here too.
//  4. Whom to evict. While memory is short, slow connections may keep a quarter of the limit.
//
// A call takes memory before any of these can act. So once calls themselves hold too much, a
// connection that already has several is refused more.
//
//     0            pause level                               ceiling
//     |------------------|------------------------|-------------|------------------|
//       any connection     the reserve for reads    one output    small calls only
//
// A transport that cannot count its buffers has one unmeasured account. Each of its reads is
// charged for the largest message, so it has only the first and third controls.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace narrowcast::server {

class Budget {
 public:
  // How often Review must be called. The budget has no other clock.
  static constexpr absl::Duration kReviewInterval = absl::Milliseconds(50);
  // A message or an output up to this size never waits behind larger ones.
  static constexpr int64_t kSmallBytes = int64_t{64} << 10;
  // What a call takes in gRPC and here, besides its messages and its metadata.
  static constexpr int64_t kCallBytes = int64_t{16} << 10;

  struct Options {
    int64_t limit_bytes = 0;
    // The most tensor data in a message. Its other fields may take kSmallBytes more.
    int64_t max_message_bytes = 0;
    // What a call can send before it is read: HTTP/2's initial window.
    int64_t window_bytes = 0;
    int64_t max_queued = 0;
    // A connection is slow if, at its rate, the largest message would take longer than this.
    absl::Duration transfer_timeout;
  };

  struct Usage {
    int64_t bytes = 0;
    int64_t queued = 0;  // Requests that wait to be read, or for their output's memory.
    int64_t paused = 0;  // Connections.
  };

  // A slow connection that holds memory which others need.
  struct Eviction {
    uint64_t account = 0;
    int64_t bytes = 0;
    bool overdue = false;  // Ending its old transfers has not helped, so it should be closed.
  };

  enum class Answer : uint8_t { kGranted, kQueued, kRefused };

  // Gives a queued claim its answer. It runs with no lock held, on whichever thread made room. So
  // change or destroy a claim only where you hold no lock that this takes.
  using OnAnswer = absl::AnyInvocable<void(Answer)>;

  class Account;
  class Claim;

  explicit Budget(const Options& options);

  // These two share one queue. If it is full, the newest request of the connection that has the
  // most waiting is refused.
  //
  // Asks to start reading a request, unless it has arrived whole.
  Answer Admit(Claim& claim, OnAnswer on_answer);
  // Asks for `bytes` in all for a request that has been read. Of those, `received_bytes` lie in
  // receive buffers, and a measured account has paid for them. Refused if over max_claim_bytes().
  // A claim that has been granted this way may be corrected, but not to more than it asked for.
  Answer Resize(Claim& claim, int64_t bytes, int64_t received_bytes, OnAnswer on_answer);
  // Shrinks a claim to its reply, whose memory the client now holds for as long as it takes to
  // read.
  void KeepForReply(Claim& claim, int64_t bytes);

  // Sets idle and slow reads aside, and names the connections to evict.
  std::vector<Eviction> Review();

  int64_t max_claim_bytes() const { return message_bytes_ + output_bytes_; }
  // Usage passes this only by what is on its way in as the sockets are paused.
  int64_t bound_bytes() const { return ceiling_bytes_ + kSmallCallBytes; }
  bool exhausted() const { return total_bytes_ > bound_bytes(); }
  Usage usage() const;

 private:
  enum class State : uint8_t {
    kNew,
    kWaiting,   // For its turn to be read.
    kReading,   // It takes one of its connection's turns.
    kSetAside,  // It is being read, but takes no turn.
    kGrowing,   // It has been read, and waits for its output's memory.
    kConverting,
    kReplying,
  };
  using Line = std::list<Claim*>;
  class Change;

  static constexpr int64_t kSmallCallBytes = int64_t{16} << 20;

  // False if it is this account's new request that must be refused.
  bool MakeRoomInQueue(Account& account, State entering, Change& change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Move(Claim& claim, State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Leave(Claim& claim) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Once the account's lines have changed by so many claims.
  void CountQueued(Account& account, int64_t added) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetBytes(Claim& claim, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Grant(Claim& claim, State state, Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  bool HasTurn(const Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomToRead(const Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomToGrow(int64_t growth) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OfferTurns(Account& account, Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartNextRead(Account& account, Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeReserveBack(Account& account) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ResumeSockets(Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dispatch(Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void SetIdleReadsAside(Account& account, Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<Eviction> ChooseEvictions(std::vector<Account*>& slow)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t BytesHeldByClient(const Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  const int64_t message_bytes_;  // The largest, with all its fields.
  const int64_t output_bytes_;   // What a request of that size may add.
  const int64_t reads_per_account_;
  // It keeps large reads few enough that each has a fair part of the link.
  const int64_t least_expected_bytes_;
  const int64_t ceiling_bytes_;
  const int64_t reserve_end_bytes_;
  const int64_t pause_bytes_;
  const int64_t slow_bytes_per_review_;
  // When calls hold more, memory counts as short. Past another kSmallCallBytes, some are refused.
  const int64_t many_calls_bytes_;

  // Every call writes these, so they have a cache line of their own.
  alignas(64) std::atomic<int64_t> total_bytes_ = 0;  // Claims, buffers and calls together.
  std::atomic<int64_t> call_bytes_ = 0;

  alignas(64) mutable absl::Mutex mutex_;
  int64_t reviews_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t claimed_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t reply_bytes_ ABSL_GUARDED_BY(mutex_) = 0;     // Of those.
  int64_t expected_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the claims in kReading.
  int64_t queued_claims_ ABSL_GUARDED_BY(mutex_) = 0;   // In kWaiting and kGrowing.
  int64_t reserve_reads_lent_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Account*> accounts_ ABSL_GUARDED_BY(mutex_);
  // Those that have a request waiting and a turn to spare, and lack only room.
  std::list<Account*> next_to_read_ ABSL_GUARDED_BY(mutex_);
  std::list<Account*> next_to_grow_ ABSL_GUARDED_BY(mutex_);  // Those with a claim in kGrowing.
  std::list<Account*> paused_ ABSL_GUARDED_BY(mutex_);
  // Each account that has claims in the queue, after their number.
  std::set<std::pair<int64_t, Account*>> by_queued_ ABSL_GUARDED_BY(mutex_);
};

// What one connection holds. It outlives the connection for as long as any of its buffers does.
class Budget::Account {
 public:
  enum class Kind : uint8_t { kMeasured, kUnmeasured };

  Account(std::shared_ptr<Budget> budget, uint64_t id, Kind kind);
  ~Account();
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  uint64_t id() const { return id_; }
  bool measured() const { return kind_ == Kind::kMeasured; }

  // These take no lock, so they are safe inside any of gRPC's callbacks.
  void ChargeBuffer(int64_t bytes);  // Negative as it is freed.
  void CountTraffic(int64_t bytes) { traffic_bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  bool MayReceive() const;
  // The transport tells these before the calls that they concern are added. It numbers calls
  // from 1.
  void NoteUnfinishedRequest(int64_t call_number) { last_unfinished_call_ = call_number; }
  void NoteHeaderBytes(int64_t bytes) { header_bytes_ = bytes; }
  // Of the latest calls' headers as they were sent, the longest.
  int64_t header_bytes() const { return header_bytes_; }

  struct NewCall {
    bool has_room = false;       // If not, it must be refused.
    bool arrived_whole = false;  // The client has sent all that it will.
  };
  // `bytes` is all that the call takes besides its messages.
  NewCall AddCall(int64_t bytes);
  void RemoveCall(int64_t bytes);
  int64_t calls() const { return calls_; }

  // Pauses a socket that has data. `resume` is called once, perhaps at once, and must not block.
  void AwaitRoom(absl::AnyInvocable<void()> resume);
  // Resumes the socket, now and from now on, so that it can find itself closed.
  void Close();

 private:
  friend class Budget;

  int64_t queued() const { return std::ssize(waiting_) + std::ssize(growing_); }

  const std::shared_ptr<Budget> budget_;
  const uint64_t id_;
  const Kind kind_;

  std::atomic<int64_t> buffer_bytes_ = 0;
  std::atomic<int64_t> traffic_bytes_ = 0;  // Either way, since the last review.
  std::atomic<int64_t> calls_ = 0;
  std::atomic<int64_t> call_bytes_ = 0;
  std::atomic<int64_t> calls_added_ = 0;
  std::atomic<int64_t> last_unfinished_call_ = 0;
  std::atomic<int64_t> header_bytes_ = 0;
  std::atomic<int64_t> reserve_reads_ = 0;  // Lent to it. Changed only under the budget's lock.
  std::atomic<bool> closed_ = false;

  // The budget's lock guards the rest.
  std::list<Account*>::iterator place_;
  std::optional<std::list<Account*>::iterator> place_to_read_;
  std::list<Account*>::iterator place_to_grow_;  // Unless growing_ is empty.
  Line waiting_;
  Line growing_;
  std::vector<Claim*> reading_;  // Oldest first.
  int64_t expected_bytes_;       // For its next message, judged by its last. 0 if that was small.
  int64_t request_bytes_ = 0;    // Of its buffers, the whole requests that the server still has.
  int64_t claimed_bytes_ = 0;
  int64_t reply_bytes_ = 0;            // Of those.
  absl::AnyInvocable<void()> resume_;  // While it is paused.
  bool paused_lately_ = false;         // Since the last review.
  int64_t rate_ = 0;                   // A moving average of its traffic in each review.
  int64_t trial_reads_ = 0;            // See SetIdleReadsAside.
  int64_t evicted_since_ = 0;          // These two are numbers of reviews.
  int64_t evicted_until_ = 0;
};

// One request's place in the queue, and then its memory. Destroying it gives up either.
class Budget::Claim {
 public:
  explicit Claim(std::shared_ptr<Account> account) : account_(std::move(account)) {}
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

 private:
  friend class Budget;

  const std::shared_ptr<Account> account_;
  // A small request that has arrived whole is in none of the budget's lists, and never takes its
  // lock. Only the claim's owner uses this.
  bool listed_ = false;

  // Once it is listed, the budget's lock guards the rest.
  State state_ = State::kNew;
  int64_t since_ = 0;  // The review after which it entered that state.
  int64_t bytes_ = 0;
  int64_t wanted_bytes_ = 0;    // In kGrowing.
  int64_t expected_bytes_ = 0;  // In kReading.
  int64_t request_bytes_ = 0;   // Its part of the account's.
  Line::iterator place_;        // In kWaiting and kGrowing.
  OnAnswer on_answer_;
};

}  // namespace narrowcast::server
