#include "narrowcast/server/transport/receive_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

namespace narrowcast::server {

// A block of the pool, or heap memory of any size.
class ReceivePool::Buffer {
 public:
  Buffer(ReceivePool& pool, uint8_t* block) : pool_(&pool), data_(block), size_(kBlockBytes) {}
  explicit Buffer(size_t size) : data_(new uint8_t[size]), size_(size) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  ~Buffer() {
    if (payer_ != nullptr) payer_->ChargeBuffer(-cost());
    if (pool_ == nullptr) {
      delete[] data_;
      return;
    }
    const absl::MutexLock lock(pool_->mutex_);
    pool_->free_.push_back(data_);
  }

  uint8_t* data() const { return data_; }

  // A slice of the first `length` bytes, which owns the buffer.
  static grpc_slice ToSlice(std::unique_ptr<Buffer> buffer, size_t length,
                            const std::shared_ptr<Budget::Account>& payer) {
    buffer->payer_ = payer;
    payer->ChargeBuffer(buffer->cost());
    uint8_t* const data = buffer->data_;
    return grpc_slice_new_with_user_data(
        data, length, [](void* owned) { delete static_cast<Buffer*>(owned); }, buffer.release());
  }

 private:
  // For this object, and for what gRPC and a Cord keep with each slice.
  static constexpr int64_t kBookkeepingBytes = 256;

  int64_t cost() const { return static_cast<int64_t>(size_) + kBookkeepingBytes; }

  ReceivePool* const pool_ = nullptr;
  uint8_t* const data_;
  const size_t size_;
  std::shared_ptr<Budget::Account> payer_;
};

// The blocks that one thread reads into next. An idle connection thus holds none.
constexpr size_t kSpareBlocks = 8;

absl::StatusOr<std::unique_ptr<ReceivePool>> ReceivePool::Map(size_t bytes) {
  bytes = std::max<size_t>(bytes / kBlockBytes, 1) * kBlockBytes;
  void* const start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the receive buffers");
  madvise(start, bytes, MADV_HUGEPAGE);
  return std::unique_ptr<ReceivePool>(new ReceivePool({static_cast<uint8_t*>(start), bytes}));
}

ReceivePool::ReceivePool(std::span<uint8_t> memory) : memory_(memory) {
  for (size_t end = memory.size(); end > 0; end -= kBlockBytes) {
    free_.push_back(&memory[end - kBlockBytes]);
  }
}

ReceivePool::~ReceivePool() { munmap(memory_.data(), memory_.size()); }

absl::StatusOr<size_t> ReceivePool::Receive(ByteStream& stream,
                                            const std::shared_ptr<Budget::Account>& payer,
                                            grpc_slice_buffer& into) {
  thread_local std::array<std::unique_ptr<Buffer>, kSpareBlocks> spares;
  std::array<iovec, kSpareBlocks> room{};
  for (size_t i = 0; i < room.size(); ++i) {
    if (spares[i] == nullptr) spares[i] = TakeBlock();
    room[i] = {spares[i]->data(), kBlockBytes};
  }
  absl::StatusOr<size_t> received = stream.Read(room);
  for (size_t i = 0, left = received.value_or(0); left > 0; ++i) {
    const size_t length = std::min(left, kBlockBytes);
    left -= length;
    std::unique_ptr<Buffer> buffer;
    if (length >= kBlockBytes / 2) {
      buffer = std::move(spares[i]);
    } else {  // Copied out, so that a trickle of bytes does not take a block for each read.
      buffer = std::make_unique<Buffer>(length);
      std::memcpy(buffer->data(), spares[i]->data(), length);
    }
    grpc_slice_buffer_add(&into, Buffer::ToSlice(std::move(buffer), length, payer));
  }
  return received;
}

std::unique_ptr<ReceivePool::Buffer> ReceivePool::TakeBlock() {
  absl::ReleasableMutexLock lock(mutex_);
  uint8_t* const block = free_.empty() ? nullptr : free_.back();
  if (block != nullptr) free_.pop_back();
  lock.Release();
  return block == nullptr ? std::make_unique<Buffer>(kBlockBytes)
                          : std::make_unique<Buffer>(*this, block);
}

}  // namespace narrowcast::server
