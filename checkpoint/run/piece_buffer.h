// Memory that one thread fills with piece after piece, and lends to a converter as a Cord.
#pragma once

#include <memory>
#include <span>

#include "absl/strings/cord.h"

namespace narrowcast::checkpoint {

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

}  // namespace narrowcast::checkpoint
