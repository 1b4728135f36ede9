#include "narrowcast/server/transport/receive_pool.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ranges>
#include <utility>

namespace narrowcast::server {

// A ring of the blocks that one thread reads into next. Only the first is partly used.
class ReceivePool::Hand {
 public:
  explicit Hand(ReceivePool& pool) : pool_(pool) {
    for (grpc_slice& block : blocks_) block = pool.Take();
  }
  ~Hand() { std::ranges::for_each(blocks_, grpc_slice_unref); }
  Hand(const Hand&) = delete;
  Hand& operator=(const Hand&) = delete;

  ssize_t Receive(int socket, grpc_slice_buffer& into) {
    std::array<iovec, kBlocks> room{};
    for (size_t i = 0; i < kBlocks; ++i) {
      grpc_slice& block = blocks_[(first_ + i) % kBlocks];
      room[i] = {GRPC_SLICE_START_PTR(block), GRPC_SLICE_LENGTH(block)};
    }
    msghdr message{.msg_iov = room.data(), .msg_iovlen = kBlocks};
    const ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT);
    for (size_t left = std::max<ssize_t>(received, 0); left > 0; first_ = (first_ + 1) % kBlocks) {
      grpc_slice& block = blocks_[first_];
      if (left < GRPC_SLICE_LENGTH(block)) {
        grpc_slice_buffer_add(&into, grpc_slice_split_head(&block, left));
        break;
      }
      left -= GRPC_SLICE_LENGTH(block);
      grpc_slice_buffer_add(&into, std::exchange(block, pool_.Take()));
    }
    return received;
  }

 private:
  static constexpr size_t kBlocks = 8;

  ReceivePool& pool_;
  std::array<grpc_slice, kBlocks> blocks_{};
  size_t first_ = 0;
};

absl::StatusOr<std::unique_ptr<ReceivePool>> ReceivePool::Map(size_t bytes) {
  bytes = std::max<size_t>(bytes / kBlockBytes, 1) * kBlockBytes;
  void* const start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the receive buffers");
  madvise(start, bytes, MADV_HUGEPAGE);
  return std::unique_ptr<ReceivePool>(new ReceivePool({static_cast<uint8_t*>(start), bytes}));
}

ReceivePool::ReceivePool(std::span<uint8_t> memory) : memory_(memory) {
  for (size_t at = 0; at < memory.size(); at += kBlockBytes) blocks_.push_back({this, &memory[at]});
  for (Block& block : std::views::reverse(blocks_)) free_.push_back(&block);
}

ReceivePool::~ReceivePool() { munmap(memory_.data(), memory_.size()); }

ssize_t ReceivePool::Receive(int socket, grpc_slice_buffer& into) {
  thread_local Hand hand(*this);
  return hand.Receive(socket, into);
}

grpc_slice ReceivePool::Take() {
  absl::ReleasableMutexLock lock(mutex_);
  if (free_.empty()) {
    lock.Release();
    constexpr size_t kHeaderBytes = 64;  // So that the two just fit a size class of the allocator.
    return grpc_slice_malloc(kBlockBytes - kHeaderBytes);
  }
  Block* const block = free_.back();
  free_.pop_back();
  lock.Release();
  return grpc_slice_new_with_user_data(block->data, kBlockBytes, Return, block);
}

void ReceivePool::Return(void* block) {
  ReceivePool& pool = *static_cast<Block*>(block)->pool;
  const absl::MutexLock lock(pool.mutex_);
  pool.free_.push_back(static_cast<Block*>(block));
}

}  // namespace narrowcast::server
