#include "narrowcast/client/checkpoint/band_buffers.h"

#include <span>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::checkpoint {

struct BandBuffers::Memory {
  std::vector<char> bytes;
  absl::Mutex mutex;
  bool free ABSL_GUARDED_BY(mutex) = true;
};

BandBuffers::BandBuffers(const Source& source)
    : source_(source), memory_(std::make_shared<Memory>()) {}

absl::StatusOr<absl::Cord> BandBuffers::Read(const StoredTensor& tensor, int64_t offset,
                                             int64_t size) {
  {
    const absl::MutexLock lock(memory_->mutex, absl::Condition(&memory_->free));
    memory_->free = false;
  }
  if (std::ssize(memory_->bytes) < size) memory_->bytes = std::vector<char>(size);
  const std::span<char> band(memory_->bytes.data(), size);
  absl::Cord cord = absl::MakeCordFromExternal({band.data(), band.size()}, [memory = memory_] {
    const absl::MutexLock lock(memory->mutex);
    memory->free = true;
  });
  NARROWCAST_RETURN_IF_ERROR(
      source_.shards[tensor.shard].file.ReadInto(tensor.offset + offset, band));
  return cord;
}

absl::Span<uint8_t> BandBuffers::Output(int64_t size) {
  if (std::ssize(output_) < size) output_ = std::vector<uint8_t>(size);
  return absl::MakeSpan(output_).first(size);
}

}  // namespace narrowcast::checkpoint
