// The clients' connections, so that a call can find its own and the server can close one.
// Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/server/admission/budget.h"

namespace narrowcast::server {

// A connection's account, with what is known of its far end.
class Peer : public Budget::Account {
 public:
  Peer(std::shared_ptr<Budget> budget, uint64_t id, Kind kind, std::string address)
      : Account(std::move(budget), id, kind), address_(std::move(address)) {}

  // HOST:PORT, or "unix:". Empty for the peer that stands for all unknown connections.
  const std::string& address() const { return address_; }

 private:
  const std::string address_;
};

class Peers {
 public:
  struct Counts {
    int64_t open = 0;
    int64_t accepted = 0;
    int64_t evicted = 0;
    int64_t failed_handshakes = 0;
  };

  Peers(std::shared_ptr<Budget> budget, int64_t max_connections);

  // `hang_up` must make the connection end. It is called with no lock held.
  // At the limit, this first closes the connection whose last call is the oldest.
  std::shared_ptr<Peer> Add(std::string address, std::function<void()> hang_up);
  void Remove(Peer& peer);

  // The peer for a new call, or null if its connection has ended.
  std::shared_ptr<Peer> FindForCall(uint64_t id);
  // Closes the connection, if it is still open, and logs why.
  void Evict(uint64_t id, std::string_view reason);

  void CountFailedHandshake() { ++failed_handshakes_; }
  Counts counts() const;

 private:
  struct Entry {
    std::shared_ptr<Peer> peer;
    std::function<void()> hang_up;
    uint64_t last_used = 0;
  };

  const std::shared_ptr<Budget> budget_;
  const int64_t max_connections_;
  std::atomic<int64_t> failed_handshakes_ = 0;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Entry> open_ ABSL_GUARDED_BY(mutex_);
  uint64_t accepted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t evicted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace narrowcast::server
