// The memory that one thread uses for piece after piece.
#pragma once

#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "narrowcast/client/checkpoint/source.h"

namespace narrowcast::checkpoint {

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
};

}  // namespace narrowcast::checkpoint
