#include "narrowcast/server/admission/peers.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "narrowcast/server/log/log.h"

namespace narrowcast::server {

Peers::Peers(std::shared_ptr<Budget> budget, int64_t max_connections)
    : budget_(std::move(budget)), max_connections_(max_connections) {}

std::shared_ptr<Peer> Peers::Add(std::string address, std::weak_ptr<Link> link) {
  absl::ReleasableMutexLock lock(mutex_);
  std::optional<uint64_t> unused;
  if (std::ssize(open_) >= max_connections_) {
    unused = std::ranges::min_element(open_, {}, [](const auto& entry) {
               const Peer& peer = *entry.second.peer;
               return std::tuple(peer.calls() > 0, peer.last_used_.load(), peer.id());
             })->first;
  }
  auto peer =
      std::make_shared<Peer>(budget_, ++accepted_, Peer::Kind::kMeasured, std::move(address));
  peer->last_used_ = accepted_;
  open_[peer->id()] = {.peer = peer, .link = std::move(link)};
  lock.Release();
  if (unused) {
    Evict(*unused, absl::StrCat("it was the least used, and the server has room for only ",
                                max_connections_, " connections"));
  }
  return peer;
}

void Peers::Remove(const Peer& peer) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto removed = open_.extract(peer.id());
  lock.Release();
}

std::shared_ptr<Peer> Peers::FindForCall(uint64_t id) {
  const absl::ReaderMutexLock lock(mutex_);
  const auto entry = open_.find(id);
  if (entry == open_.end()) return nullptr;
  entry->second.peer->last_used_.store(accepted_, std::memory_order_relaxed);
  return entry->second.peer;
}

void Peers::Evict(uint64_t id, std::string_view reason) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto removed = open_.extract(id);
  if (removed.empty()) return;
  ++evicted_;
  lock.Release();
  const Entry& entry = removed.mapped();
  Log(LogLevel::kWarning, "connection evicted",
      {{"peer", entry.peer->address()}, {"reason", std::string(reason)}});
  if (const std::shared_ptr<Link> link = entry.link.lock()) link->HangUp(/*discard=*/true);
}

void Peers::InspectAll() {
  const absl::Time now = absl::Now();
  for (const std::shared_ptr<Link>& link : Links()) link->Inspect(now);
}

void Peers::HangUpAll() {
  for (const std::shared_ptr<Link>& link : Links()) link->HangUp(/*discard=*/false);
}

std::vector<std::shared_ptr<Link>> Peers::Links() const {
  std::vector<std::shared_ptr<Link>> links;
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [id, entry] : open_) {
    if (std::shared_ptr<Link> link = entry.link.lock()) links.push_back(std::move(link));
  }
  return links;
}

Peers::Counts Peers::counts() const {
  const absl::MutexLock lock(mutex_);
  return {.open = std::ssize(open_),
          .accepted = static_cast<int64_t>(accepted_),
          .evicted = evicted_,
          .failed_handshakes = failed_handshakes_};
}

}  // namespace narrowcast::server
