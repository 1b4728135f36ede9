#include "narrowcast/checkpoint/run/piece_buffer.h"

#include <bit>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace narrowcast::checkpoint {

struct PieceBuffer::Memory {
  std::vector<uint8_t> bytes;
  absl::Mutex mutex;
  bool free ABSL_GUARDED_BY(mutex) = true;
};

PieceBuffer::PieceBuffer() : memory_(std::make_shared<Memory>()) {}

std::span<uint8_t> PieceBuffer::Take(int64_t size) {
  const absl::MutexLock lock(memory_->mutex, absl::Condition(&memory_->free));
  std::vector<uint8_t>& bytes = memory_->bytes;
  // Pieces of about one size then share an allocation, whose spare end is never touched.
  bytes.reserve(std::bit_ceil(static_cast<size_t>(size)));
  if (std::ssize(bytes) < size) bytes.resize(size);
  return std::span(bytes).first(size);
}

absl::Cord PieceBuffer::Lend(std::span<const uint8_t> bytes) {
  {
    const absl::MutexLock lock(memory_->mutex);
    memory_->free = false;
  }
  return absl::MakeCordFromExternal({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                                    [memory = memory_] {
                                      const absl::MutexLock lock(memory->mutex);
                                      memory->free = true;
                                    });
}

}  // namespace narrowcast::checkpoint
