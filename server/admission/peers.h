// The clients' connections, so that a call can find its own and the server can close one.
// Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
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
  friend class Peers;

  const std::string address_;
  std::atomic<uint64_t> last_used_ = 0;  // How many connections had been accepted by its last call.
};

// A peer's socket. These are called with no lock held.
class Link {
 public:
  virtual ~Link() = default;
  // Makes the connection end. What the kernel has yet to send still goes out, unless `discard`.
  virtual void HangUp(bool discard) = 0;
  // Charges for what the kernel holds, and evicts the peer if it has stopped. One thread calls it.
  virtual void Inspect(absl::Time now) = 0;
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

  // At the limit, this first closes the connection whose last call is the oldest.
  std::shared_ptr<Peer> Add(std::string address, std::weak_ptr<Link> link);
  void Remove(const Peer& peer);

  // The peer for a new call, or null if its connection has ended.
  std::shared_ptr<Peer> FindForCall(uint64_t id);
  // Closes the connection, if it is still open, and logs why.
  void Evict(uint64_t id, std::string_view reason);
  void InspectAll();
  void HangUpAll();

  void CountFailedHandshake() { ++failed_handshakes_; }
  Counts counts() const;

 private:
  struct Entry {
    std::shared_ptr<Peer> peer;
    std::weak_ptr<Link> link;
  };

  std::vector<std::shared_ptr<Link>> Links() const;

  const std::shared_ptr<Budget> budget_;
  const int64_t max_connections_;
  std::atomic<int64_t> failed_handshakes_ = 0;

  mutable absl::Mutex mutex_;
  std::unordered_map<uint64_t, Entry> open_ ABSL_GUARDED_BY(mutex_);
  uint64_t accepted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t evicted_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace narrowcast::server
