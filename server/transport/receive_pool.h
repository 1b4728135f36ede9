// The memory that sockets are read into. Thread-safe.
//
// It is one mapping, so that a GPU can pin it and fetch a request from where it arrived. When it
// runs out, the heap stands in. A thread keeps a few blocks at hand, and a connection keeps none.
#pragma once

#include <grpc/slice_buffer.h>
#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace narrowcast::server {

// It must outlive its slices, and the threads that have read into it.
class ReceivePool {
 public:
  // A few bytes of a waiting call keep a whole block alive, so blocks are small.
  static constexpr size_t kBlockBytes = size_t{64} << 10;

  // Room for at least one block.
  static absl::StatusOr<std::unique_ptr<ReceivePool>> Map(size_t bytes);
  ~ReceivePool();
  ReceivePool(const ReceivePool&) = delete;
  ReceivePool& operator=(const ReceivePool&) = delete;

  std::span<uint8_t> memory() const { return memory_; }

  // As recv does, without blocking. Appends what it has read. A thread may use only one pool.
  ssize_t Receive(int socket, grpc_slice_buffer& into);

 private:
  struct Block {
    ReceivePool* pool = nullptr;
    uint8_t* data = nullptr;
  };
  class Hand;

  explicit ReceivePool(std::span<uint8_t> memory);

  grpc_slice Take();
  static void Return(void* block);

  const std::span<uint8_t> memory_;
  std::vector<Block> blocks_;

  absl::Mutex mutex_;
  std::vector<Block*> free_ ABSL_GUARDED_BY(mutex_);  // The last is the warmest.
};

}  // namespace narrowcast::server
