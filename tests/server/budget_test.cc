#include "narrowcast/server/rpc/budget.h"

#include <algorithm>
#include <list>
#include <random>

#include "gmock/gmock.h"

namespace narrowcast::server {
namespace {

using enum Budget::Answer;
using testing::ElementsAre;

class BudgetTest : public testing::Test {
 protected:
  Budget::OnGrant Note(int name) {
    return [this, name] { granted_.push_back(name); };
  }
  Budget::Answer Admit(int name) {
    return budget_.Admit(claims_[name].emplace(budget_), Note(name));
  }

  Budget budget_{{.limit_bytes = 100, .admission_bytes = 30, .max_queued = 2}};
  std::vector<int> granted_;
  std::array<std::optional<Budget::Claim>, 6> claims_;
};

TEST_F(BudgetTest, AdmitsWhileASpareShareRemainsThenQueuesThenRefuses) {
  EXPECT_THAT((std::array{Admit(0), Admit(1), Admit(2), Admit(3), Admit(4)}),
              ElementsAre(kGranted, kGranted, kQueued, kQueued, kRefused));
  budget_.Resize(*claims_[0], 10);
  EXPECT_THAT(granted_, ElementsAre(2));
  claims_[1].reset();
  EXPECT_THAT(granted_, ElementsAre(2, 3));
  EXPECT_EQ(budget_.usage().bytes, 70);
}

TEST_F(BudgetTest, AWaiterThatIsDestroyedLeavesTheQueue) {
  for (int name = 0; name < 4; ++name) Admit(name);
  claims_[2].reset();
  EXPECT_EQ(budget_.usage().queued, 1);
  claims_[0].reset();
  EXPECT_THAT(granted_, ElementsAre(3));
}

TEST_F(BudgetTest, GrowthGoesBeforeAdmission) {
  for (int name = 0; name < 3; ++name) Admit(name);
  EXPECT_EQ(budget_.Resize(*claims_[0], 61, Note(0)), kRefused);
  EXPECT_EQ(budget_.Resize(*claims_[0], 60, Note(0)), kGranted);
  EXPECT_EQ(budget_.Resize(*claims_[1], 60, Note(1)), kQueued);
  claims_[0].reset();
  EXPECT_THAT(granted_, ElementsAre(1));
}

TEST(BudgetPropertyTest, NeverExceedsItsLimitAndNeverDeadlocks) {
  struct Call {
    explicit Call(Budget& budget) : claim(budget) {}
    Budget::Claim claim;
    int steps = 0;
    bool waiting = false;
  };
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const int64_t limit = 50 + seed;
    Budget budget({.limit_bytes = limit, .admission_bytes = 50, .max_queued = 100});
    std::list<Call> calls;
    while (calls.size() < 40) calls.emplace_back(budget);
    while (!calls.empty()) {
      ASSERT_FALSE(std::ranges::all_of(calls, &Call::waiting)) << "seed " << seed;
      const auto call = std::next(calls.begin(), static_cast<int>(random() % calls.size()));
      if (call->waiting) continue;
      const auto wake = [call] { call->waiting = false; };
      if (++call->steps == 1) {
        call->waiting = budget.Admit(call->claim, wake) == kQueued;
      } else if (call->steps == 2) {
        const auto bytes = 1 + static_cast<int64_t>(random() % budget.max_claim_bytes());
        call->waiting = budget.Resize(call->claim, bytes, wake) == kQueued;
      } else {
        calls.erase(call);
      }
      ASSERT_LE(budget.usage().bytes, limit);
    }
    EXPECT_EQ(budget.usage().bytes, 0);
  }
}

}  // namespace
}  // namespace narrowcast::server
