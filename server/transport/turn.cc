#include "narrowcast/server/transport/turn.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

namespace narrowcast::server {
namespace {

using Queue = std::deque<absl::AnyInvocable<void()>>;

thread_local bool in_turn = false;
thread_local std::array<Queue, static_cast<size_t>(Turn::Stage::kSlow) + 1> turn_queues;

}  // namespace

Turn::Turn() : outermost_(!std::exchange(in_turn, true)) {}

Turn::~Turn() {
  if (!outermost_) return;
  while (true) {
    auto* const queue = std::ranges::find_if_not(turn_queues, &Queue::empty);
    if (queue == turn_queues.end()) break;
    absl::AnyInvocable<void()> work = std::move(queue->front());
    queue->pop_front();
    work();
  }
  in_turn = false;
}

bool Turn::active() { return in_turn; }

void Turn::Add(Stage stage, absl::AnyInvocable<void()> work) {
  const Turn turn;
  turn_queues[static_cast<size_t>(stage)].push_back(std::move(work));
}

bool Turn::Has(Stage stage) { return !turn_queues[static_cast<size_t>(stage)].empty(); }

}  // namespace narrowcast::server
