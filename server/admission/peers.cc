#include "narrowcast/server/admission/peers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "narrowcast/server/log/log.h"

namespace narrowcast::server {

Peers::Peers(std::shared_ptr<Budget> budget, int64_t max_connections)
    : budget_(std::move(budget)), max_connections_(max_connections) {}

std::shared_ptr<Peer> Peers::Add(std::string address, std::function<void()> hang_up) {
  absl::ReleasableMutexLock lock(mutex_);
  std::optional<uint64_t> unused;
  if (std::ssize(open_) >= max_connections_) {
    unused = std::ranges::min_element(open_, {}, [](const auto& entry) {
               return std::pair(entry.second.peer->calls() > 0, entry.second.last_used);
             })->first;
  }
  auto peer =
      std::make_shared<Peer>(budget_, ++accepted_, Peer::Kind::kMeasured, std::move(address));
  open_[peer->id()] = {.peer = peer, .hang_up = std::move(hang_up), .last_used = ++uses_};
  lock.Release();
  if (unused) {
    Evict(*unused, absl::StrCat("it was the least used, and the server has room for only ",
                                max_connections_, " connections"));
  }
  return peer;
}

void Peers::Remove(Peer& peer) {
  peer.Close();
  absl::ReleasableMutexLock lock(mutex_);
  const auto removed = open_.extract(peer.id());
  lock.Release();
}

std::shared_ptr<Peer> Peers::FindForCall(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  const auto entry = open_.find(id);
  if (entry == open_.end()) return nullptr;
  entry->second.last_used = ++uses_;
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
  entry.hang_up();
  entry.peer->Close();
}

Peers::Counts Peers::counts() const {
  const absl::MutexLock lock(mutex_);
  return {.open = std::ssize(open_),
          .accepted = static_cast<int64_t>(accepted_),
          .evicted = evicted_,
          .failed_handshakes = failed_handshakes_};
}

}  // namespace narrowcast::server
