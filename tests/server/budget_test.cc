// The budget's rules, with Review as the clock. Sizes are in MiB.
#include "narrowcast/server/admission/budget.h"

#include <algorithm>
#include <deque>
#include <list>
#include <random>

#include "gmock/gmock.h"

namespace narrowcast::server {
namespace {

using enum Budget::Answer;
using Account = std::shared_ptr<Budget::Account>;
using Kind = Budget::Account::Kind;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::Property;

constexpr int64_t kUnit = int64_t{1} << 20;
constexpr int64_t kWindow = int64_t{64} << 10;

// Four reads for each connection. Sockets pause at about 224.
constexpr Budget::Options kTight = {.limit_bytes = 256 * kUnit,
                                    .max_message_bytes = 32 * kUnit,
                                    .window_bytes = kWindow,
                                    .max_queued = 1000,
                                    .transfer_timeout = absl::Seconds(30)};

// One request, with the bytes that its client has sent.
class Upload {
 public:
  // One with `whole_bytes` has arrived already.
  Upload(Budget& budget, const Account& account, int64_t whole_bytes = 0)
      : budget_(budget), account_(account) {
    account->AddCall(Budget::kCallBytes);
    if (whole_bytes > 0) {
      Send(whole_bytes);
      return;
    }
    Note(budget.Admit(*claim_, [this](Budget::Answer late) { answer_ = late; }));
  }
  ~Upload() {
    account_->ChargeBuffer(-sent_);
    claim_.reset();
    account_->RemoveCall(Budget::kCallBytes);
  }
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  Budget::Answer answer() const { return answer_; }
  bool granted() const { return answer_ == kGranted; }
  int64_t sent() const { return sent_; }

  void Send(int64_t bytes) {
    sent_ += bytes;
    account_->ChargeBuffer(bytes);
    account_->CountTraffic(bytes);
  }
  void AskForOutput(int64_t bytes) {
    answer_ = kQueued;
    Note(budget_.Resize(*claim_, sent_ + bytes, sent_,
                        [this](Budget::Answer late) { answer_ = late; }));
  }
  void Reply(int64_t bytes) {
    account_->ChargeBuffer(-std::exchange(sent_, 0));
    budget_.KeepForReply(*claim_, bytes);
  }

 private:
  void Note(Budget::Answer answer) {
    if (answer != kQueued) answer_ = answer;
  }

  Budget& budget_;
  Account account_;
  std::optional<Budget::Claim> claim_{account_};
  Budget::Answer answer_ = kQueued;
  int64_t sent_ = 0;
};

class BudgetTest : public testing::Test {
 protected:
  void TearDown() override {
    uploads_.clear();
    EXPECT_EQ(budget_->usage().bytes, 0);
    EXPECT_EQ(budget_->usage().queued, 0);
  }

  Account Connect(Kind kind = Kind::kMeasured) {
    return std::make_shared<Budget::Account>(budget_, ++accounts_, kind);
  }
  Upload& Start(const Account& account) { return uploads_.emplace_back(*budget_, account); }
  Upload& StartTiny(const Account& account, int64_t output_bytes) {
    Upload& upload = uploads_.emplace_back(*budget_, account, 100);
    upload.AskForOutput(output_bytes);
    return upload;
  }
  void End(const Upload& upload) {
    uploads_.remove_if([&](const Upload& other) { return &other == &upload; });
  }
  // A connection whose last message had this size.
  Account ConnectAfter(int64_t bytes) {
    Account account = Connect();
    Upload& upload = Start(account);
    upload.Send(bytes);
    upload.AskForOutput(0);
    End(upload);
    return account;
  }

  std::vector<Budget::Eviction> Wait(absl::Duration time) {
    std::vector<Budget::Eviction> evictions;
    for (int64_t i = 0; i < time / Budget::kReviewInterval; ++i) evictions = budget_->Review();
    return evictions;
  }
  int64_t Granted() const { return std::ranges::count_if(uploads_, &Upload::granted); }

  std::shared_ptr<Budget> budget_ = std::make_shared<Budget>(kTight);
  std::list<Upload> uploads_;
  uint64_t accounts_ = 0;
};

TEST_F(BudgetTest, AnUnmeasuredReadIsChargedForTheLargestMessageAndLeavesRoomForAnOutput) {
  const Account all = Connect(Kind::kUnmeasured);
  while (uploads_.size() < 8) Start(all);
  Wait(absl::Seconds(5));
  EXPECT_EQ(Granted(), 6);
  uploads_.front().AskForOutput(65 * kUnit);
  EXPECT_EQ(uploads_.front().answer(), kRefused);
  uploads_.front().AskForOutput(64 * kUnit);
  EXPECT_EQ(Granted(), 6);
  uploads_.pop_front();
  EXPECT_EQ(Granted(), 6);
  EXPECT_FALSE(uploads_.back().granted());
}

TEST_F(BudgetTest, ReadsStartByTheSizeOfTheirConnectionsLastMessage) {
  std::vector<Account> accounts;
  while (accounts.size() < 8) accounts.push_back(ConnectAfter(16 * kUnit));
  const Account small = ConnectAfter(1000);
  for (int i = 0; i < 64; ++i) Start(accounts[i % 8]);
  EXPECT_EQ(Granted(), 16);
  EXPECT_TRUE(Start(small).granted());
}

TEST_F(BudgetTest, ConnectionsTakeTurnsHoweverManyCallsEachHasWaiting) {
  const std::array busy = {Connect(), Connect()};
  for (int i = 0; i < 100; ++i) Start(busy[i % 2]);
  const Upload& late = Start(Connect());
  EXPECT_FALSE(late.granted());
  uploads_.pop_front();
  EXPECT_TRUE(late.granted());
}

TEST_F(BudgetTest, AFullQueueRefusesTheConnectionThatHasTheMostWaiting) {
  const std::array busy = {Connect(), Connect()};
  for (int i = 0; i < 8; ++i) Start(busy[i % 2]);
  for (int i = 0; i < kTight.max_queued; ++i) Start(busy[0]);
  const Upload& newest = uploads_.back();
  EXPECT_EQ(Start(busy[0]).answer(), kRefused);
  EXPECT_EQ(newest.answer(), kQueued);
  EXPECT_EQ(Start(Connect()).answer(), kQueued);
  EXPECT_EQ(newest.answer(), kRefused);
}

TEST_F(BudgetTest, NewcomersFindAPlaceInAFullQueueWhileAnyConnectionHasMoreThanItsShare) {
  for (int connection = 0; connection < 30; ++connection) {
    const Account greedy = Connect();
    for (int i = 0; i < kTight.max_queued / 4; ++i) StartTiny(greedy, 32 * kUnit);
  }
  ASSERT_EQ(budget_->usage().queued, kTight.max_queued);
  const Account modest = Connect();
  std::vector<const Upload*> waiting;
  waiting.reserve(20);
  for (int i = 0; i < 20; ++i) waiting.push_back(&StartTiny(modest, kUnit));
  const Account last = Connect();
  for (int i = 0; i < kTight.max_queued; ++i) StartTiny(last, 32 * kUnit);
  EXPECT_THAT(waiting, Each(Property(&Upload::answer, kQueued)));
}

TEST_F(BudgetTest, IdleAndTricklingCallsAreSetAsideWithinASecond) {
  std::vector<Upload*> trickling;
  for (int connection = 0; connection < 4; ++connection) {
    const Account account = Connect();
    for (int i = 0; i < 4; ++i) trickling.push_back(&Start(account));
    for (int i = 0; i < 240; ++i) Start(account);
  }
  for (int review = 0; review < 20; ++review) {
    for (Upload* upload : trickling) upload->Send(50'000);
    EXPECT_THAT(budget_->Review(), IsEmpty());
  }
  EXPECT_EQ(Granted(), uploads_.size());
  EXPECT_TRUE(Start(Connect()).granted());
}

TEST_F(BudgetTest, LargeCallsThatOnlyWaitForTheirTurnAreNotTakenForIdle) {
  const std::array busy = {Connect(), Connect()};
  for (int i = 0; i < 8; ++i) Start(busy[i % 2]);
  const Account patient = Connect();
  for (int i = 0; i < 900; ++i) Start(patient).Send(kWindow);
  for (int review = 0; review < 25; ++review) {
    for (Upload& upload : uploads_) upload.Send(upload.granted() ? kUnit : 0);
    EXPECT_THAT(budget_->Review(), IsEmpty());
  }
  EXPECT_EQ(Granted(), 12);
}

TEST_F(BudgetTest, PastThePauseLevelOnlyLightConnectionsAndTheReserveReceive) {
  const std::array heavy = {Connect(), Connect()};
  for (int i = 0; i < 8; ++i) Start(heavy[i % 2]).Send(29 * kUnit);
  std::vector<int> resumed;
  for (const int i : {0, 1}) {
    EXPECT_FALSE(heavy[i]->MayReceive());
    heavy[i]->AwaitRoom([&resumed, i] { resumed.push_back(i); });
  }
  EXPECT_THAT(resumed, ElementsAre(0));
  EXPECT_TRUE(Connect()->MayReceive());
  heavy[1]->Close();
  EXPECT_THAT(resumed, ElementsAre(0, 1));
}

TEST_F(BudgetTest, SlowHoldersAreEvictedLargestFirstAndOnlyWhileMemoryIsShort) {
  const auto stall = [&](int64_t units) {
    Upload& upload = Start(Connect());
    Wait(absl::Milliseconds(200));
    upload.Send(units * kUnit);
  };
  for (const int64_t units : {30, 31, 29, 28, 27, 26, 25}) stall(units);
  EXPECT_THAT(Wait(absl::Seconds(5)), IsEmpty());
  Upload& unread = Start(Connect());
  unread.AskForOutput(32 * kUnit);
  unread.Reply(32 * kUnit);
  const auto is = [](uint64_t account, bool overdue) {
    return AllOf(Field(&Budget::Eviction::account, account),
                 Field(&Budget::Eviction::overdue, overdue));
  };
  for (const bool overdue : {false, true}) {
    EXPECT_THAT(Wait(absl::Seconds(1)),
                ElementsAre(is(8, overdue), is(2, overdue), is(1, overdue), is(3, overdue),
                            is(4, overdue), is(5, overdue)));
  }
}

TEST_F(BudgetTest, TinyRequestsForLargeOutputsShareTheQueueAndTakeTurnsWithOthers) {
  const Account greedy = Connect();
  for (int i = 0; i < 8 + kTight.max_queued; ++i) StartTiny(greedy, 32 * kUnit);
  const Upload& newest = uploads_.back();
  EXPECT_EQ(Granted(), 8);
  EXPECT_EQ(StartTiny(greedy, 32 * kUnit).answer(), kRefused);
  EXPECT_TRUE(StartTiny(Connect(), 25).granted());

  Upload& other = Start(Connect());
  ASSERT_TRUE(other.granted());
  other.Send(8 * kUnit);
  other.AskForOutput(2 * kUnit);
  EXPECT_EQ(newest.answer(), kRefused);
  EXPECT_EQ(budget_->usage().queued, kTight.max_queued);
  for (int i = 0; i < 3; ++i) uploads_.pop_front();
  EXPECT_TRUE(other.granted());
}

TEST_F(BudgetTest, OnceCallsHoldTooMuchOnlyConnectionsWithFewGetMoreAndTheHoarderIsEvicted) {
  const Account hoarder = Connect();
  int calls = 1;
  while (hoarder->AddCall(kUnit).has_room) ++calls;
  EXPECT_EQ(calls, 64 + 16 + 16);  // A quarter of the limit, a full queue's, and the small calls'.
  const Account other = Connect();
  EXPECT_TRUE(other->AddCall(Budget::kCallBytes).has_room);
  EXPECT_THAT(budget_->Review(), ElementsAre(Field(&Budget::Eviction::account, hoarder->id())));
  other->RemoveCall(Budget::kCallBytes);
  while (calls-- > 0) hoarder->RemoveCall(kUnit);
}

// Clients that send as fast as they may, in any order, and with sizes that defeat the estimates.
TEST(BudgetPropertyTest, BusyClientsAllFinishWithinTheBound) {
  struct Call {
    Call(Budget& budget, const Account& account, int64_t bytes)
        : upload(budget, account), size(bytes) {}
    Upload upload;
    int64_t size;
    int steps = 0;
  };
  struct Connection {
    Account account;
    std::list<Call> calls;
    bool paused = false;
  };
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    Budget::Options options = kTight;
    options.max_message_bytes = (seed % 4 == 0 ? 120 : 32) * kUnit;
    const auto budget = std::make_shared<Budget>(options);
    const auto any_size = [&] {
      return random() % 2 == 0 ? 100 : options.max_message_bytes / (1 + int64_t{random() % 3 == 0});
    };
    std::deque<Connection> connections(1 + seed % 20);
    int unstarted = 150;
    int unfinished = unstarted;
    for (Connection& connection : connections) {
      connection.account = std::make_shared<Budget::Account>(budget, 0, Kind::kMeasured);
    }
    for (int step = 0; unfinished > 0; ++step) {
      ASSERT_LT(step, 1'000'000) << "seed " << seed;
      Connection& connection = connections[random() % connections.size()];
      if (unstarted > 0 && random() % 4 == 0) {
        --unstarted;
        connection.calls.emplace_back(*budget, connection.account, any_size());
      }
      for (auto call = connection.calls.begin(); call != connection.calls.end(); ++call) {
        if (!call->upload.granted()) continue;
        if (call->upload.sent() == call->size) {
          if (call->steps++ == 0) call->upload.AskForOutput(any_size());
          if (call->steps < 5) continue;
          connection.calls.erase(call);
          --unfinished;
          break;
        }
        if (connection.paused) continue;
        connection.paused = !connection.account->MayReceive();
        if (connection.paused) {
          connection.account->AwaitRoom([&connection] { connection.paused = false; });
        } else {
          call->upload.Send(std::min(kUnit, call->size - call->upload.sent()));
        }
      }
      ASSERT_LE(budget->usage().bytes, budget->bound_bytes() + kUnit) << "seed " << seed;
    }
    EXPECT_EQ(budget->usage().bytes, 0);
  }
}

}  // namespace
}  // namespace narrowcast::server
