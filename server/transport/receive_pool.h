// The memory that sockets are read into. Thread-safe.
//
// It is one mapping, so that a GPU can pin it and fetch a request from where it arrived. When the
// pool is empty, blocks are allocated from the heap. A block only ever holds one connection's
// bytes, and that connection's account pays for all of it until gRPC lets go of the last of them.
#pragma once

#include <grpc/slice_buffer.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/server/admission/budget.h"
#include "narrowcast/server/transport/byte_stream.h"

namespace narrowcast::server {

// It must outlive its slices, and the threads that have read into it.
class ReceivePool {
 public:
  static constexpr size_t kBlockBytes = size_t{64} << 10;

  // Room for at least one block.
  static absl::StatusOr<std::unique_ptr<ReceivePool>> Map(size_t bytes);
  ~ReceivePool();
  ReceivePool(const ReceivePool&) = delete;
  ReceivePool& operator=(const ReceivePool&) = delete;

  std::span<uint8_t> memory() const { return memory_; }

  // As ByteStream::Read, and appends what it has read. A thread may use only one pool.
  absl::StatusOr<size_t> Receive(ByteStream& stream, const std::shared_ptr<Budget::Account>& payer,
                                 grpc_slice_buffer& into);

 private:
  class Buffer;

  explicit ReceivePool(std::span<uint8_t> memory);

  std::unique_ptr<Buffer> TakeBlock();

  const std::span<uint8_t> memory_;

  absl::Mutex mutex_;
  std::vector<uint8_t*> free_ ABSL_GUARDED_BY(mutex_);  // The last is the warmest.
};

}  // namespace narrowcast::server
