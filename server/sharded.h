// Copies of a thread-safe T, so that threads that run at once seldom share a lock or a cache line.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace narrowcast::server {

template <typename T>
class Sharded {
 public:
  // Always the same one for a thread.
  T& mine() {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t index = threads++ % kShards;
    return shards_[index];
  }

  auto begin() { return shards_.begin(); }
  auto end() { return shards_.end(); }

 private:
  static constexpr size_t kShards = 32;
  struct alignas(128) Apart : T {};

  std::array<Apart, kShards> shards_;
};

}  // namespace narrowcast::server
