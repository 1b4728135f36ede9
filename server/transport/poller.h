// Threads that wait for sockets, and take a turn for each that is ready. Thread-safe.
//
// All wait on one epoll set, where Linux wakes only the thread that slept last. So a request costs
// one wake-up of a warm core, and no connection is tied to a thread that may be busy.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/server/descriptor.h"
#include "narrowcast/server/transport/turn.h"

namespace narrowcast::server {

namespace ee = grpc_event_engine::experimental;

class Poller {
 public:
  // One direction of one socket. It must live until its callback has been called.
  class Watch {
   public:
    enum class Until : uint8_t { kReadable, kWritable };

    Watch(int socket, Until until) : socket_(socket), until_(until) {}

   private:
    friend class Poller;

    const int socket_;
    const Until until_;
    absl::AnyInvocable<void()> then_;
    std::atomic<bool> registered_ = false;  // Also hands then_ to the thread that is woken.
  };

  // `stock` takes the work that is posted from outside a turn.
  static absl::StatusOr<std::unique_ptr<Poller>> Start(int threads,
                                                       std::shared_ptr<ee::EventEngine> stock);
  ~Poller();
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  // Calls `then` once, in a turn. There is no cancelling: shut the socket down, and it is ready.
  absl::Status Await(Watch& watch, absl::AnyInvocable<void()> then) const;
  // Never runs the work before it returns.
  void Post(Turn::Stage stage, absl::AnyInvocable<void()> work) const;
  // In a turn of its own, on another thread.
  void PostElsewhere(absl::AnyInvocable<void()> work) const;

  bool has_idle_thread() const { return idle_threads_.load(std::memory_order_relaxed) > 0; }

 private:
  explicit Poller(std::shared_ptr<ee::EventEngine> stock);

  static void Notify(Watch& watch);
  absl::Status AwaitWriters();
  void Poll();

  const std::shared_ptr<ee::EventEngine> stock_;
  const Descriptor readers_;
  const Descriptor writers_;  // A set holds a socket only once, so this one lies within the other.
  const Descriptor stop_;
  Watch any_writer_{writers_.get(), Watch::Until::kReadable};
  std::atomic<int> idle_threads_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace narrowcast::server
