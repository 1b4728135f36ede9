#include "narrowcast/client/checkpoint/piece_buffers.h"

#include <bit>
#include <span>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

// Pieces of about one size then share an allocation, whose spare end is never touched.
template <typename Byte>
void GrowTo(size_t size, std::vector<Byte>& bytes) {
  bytes.reserve(std::bit_ceil(size));
  if (bytes.size() < size) bytes.resize(size);
}

}  // namespace

absl::StatusOr<const files::File*> OpenShard::Get(
    size_t shard, absl::FunctionRef<absl::StatusOr<files::File>()> open) {
  if (file_ && shard_ == shard) return &*file_;
  absl::StatusOr<files::File> file = open();
  if (!file.ok()) return file.status();
  shard_ = shard;
  return &file_.emplace(*std::move(file));
}

struct PieceBuffers::Memory {
  std::vector<char> bytes;
  absl::Mutex mutex;
  bool free ABSL_GUARDED_BY(mutex) = true;
};

PieceBuffers::PieceBuffers(const Source& source)
    : source_(source), memory_(std::make_shared<Memory>()) {}

absl::StatusOr<absl::Cord> PieceBuffers::Read(const StoredTensor& tensor, int64_t offset,
                                              int64_t size) {
  {
    const absl::MutexLock lock(memory_->mutex, absl::Condition(&memory_->free));
    memory_->free = false;
  }
  GrowTo(size, memory_->bytes);
  const std::span<char> piece(memory_->bytes.data(), size);
  absl::Cord cord = absl::MakeCordFromExternal({piece.data(), piece.size()}, [memory = memory_] {
    const absl::MutexLock lock(memory->mutex);
    memory->free = true;
  });
  const absl::StatusOr<const files::File*> file =
      input_.Get(tensor.shard, [&] { return source_.OpenShard(tensor.shard); });
  if (!file.ok()) return file.status();
  NARROWCAST_RETURN_IF_ERROR((*file)->ReadInto(tensor.offset + offset, piece));
  return cord;
}

absl::Span<uint8_t> PieceBuffers::Output(int64_t size) {
  GrowTo(size, output_);
  return absl::MakeSpan(output_).first(size);
}

}  // namespace narrowcast::checkpoint
