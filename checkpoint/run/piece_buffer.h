// Memory that one thread fills with piece after piece, and lends to a converter as a Cord.
#pragma once

#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"

namespace narrowcast::checkpoint {

class PieceBuffer {
 public:
  // First waits until the last Cord has been let go, which a server does soon after its reply.
  std::span<uint8_t> Take(int64_t size) {
    const absl::MutexLock lock(memory_->mutex, absl::Condition(&memory_->free));
    std::vector<uint8_t>& bytes = memory_->bytes;
    // Pieces of about one size then share an allocation, whose spare end is never touched.
    bytes.reserve(std::bit_ceil(static_cast<size_t>(size)));
    if (std::ssize(bytes) < size) bytes.resize(size);
    return std::span(bytes).first(size);
  }

  // `bytes` is what Take gave.
  absl::Cord Lend(std::span<const uint8_t> bytes) {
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

 private:
  struct Memory {
    std::vector<uint8_t> bytes;
    absl::Mutex mutex;
    bool free ABSL_GUARDED_BY(mutex) = true;
  };

  // A failed call may hold it for longer than this lives.
  std::shared_ptr<Memory> memory_ = std::make_shared<Memory>();
};

}  // namespace narrowcast::checkpoint
