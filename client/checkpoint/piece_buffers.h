// The memory and the input file that one thread uses for piece after piece.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "narrowcast/client/checkpoint/source.h"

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

class PieceBuffers {
 public:
  explicit PieceBuffers(const Source& source);

  // First waits until the last piece has been let go, which a server does soon after its reply.
  absl::StatusOr<absl::Cord> Read(const StoredTensor& tensor, int64_t offset, int64_t size);

  absl::Span<uint8_t> Output(int64_t size);

 private:
  struct Memory;

  const Source& source_;
  std::shared_ptr<Memory> memory_;  // A failed call may hold it for longer than this lives.
  std::vector<uint8_t> output_;
  OpenShard input_;
};

}  // namespace narrowcast::checkpoint
