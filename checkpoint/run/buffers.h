// The memory and the files that one thread uses for piece after piece.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "narrowcast/files/file.h"

namespace narrowcast::checkpoint {

// The one file of a checkpoint that a thread has open.
class OpenShard {
 public:
  // Calls `open` unless that shard is the open one. The file lasts until the next call.
  absl::StatusOr<const files::File*> Get(size_t shard,
                                         absl::FunctionRef<absl::StatusOr<files::File>()> open);

 private:
  std::optional<files::File> file_;
  size_t shard_ = 0;
};

// Memory that is filled, and then lent to a converter as a Cord.
class PieceBuffer {
 public:
  PieceBuffer();

  // First waits until the last Cord has been let go, which a server does soon after its reply.
  std::span<uint8_t> Take(int64_t size);
  // `bytes` is what Take gave.
  absl::Cord Lend(std::span<const uint8_t> bytes);

 private:
  struct Memory;

  std::shared_ptr<Memory> memory_;  // A failed call may hold it for longer than this lives.
};

inline std::span<char> AsChars(std::span<uint8_t> bytes) {
  return {reinterpret_cast<char*>(bytes.data()), bytes.size()};
}

}  // namespace narrowcast::checkpoint
