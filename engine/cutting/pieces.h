// The pieces that a tensor is cut into. A piece is a run of consecutive elements that is a tensor
// of its own, and whose scales are consecutive too.
#pragma once

#include <cstdint>
#include <vector>

#include "narrowcast/engine/request.h"

namespace narrowcast::engine {

using internal::Piece;

// A tensor with no elements has no pieces. Immutable.
class PieceList {
 public:
  // No piece has more than `limit` elements.
  PieceList(const BlockGrid& grid, int64_t limit);

  int64_t size() const { return std::ssize(starts_); }
  Piece operator[](int64_t index) const {
    return internal::NextPiece(grid_, starts_[index], limit_);
  }

 private:
  BlockGrid grid_;
  int64_t limit_;
  std::vector<int64_t> starts_;
};

// What `whole` asks for, but of one piece, whose bytes are `data`. It leaves out the scaling's
// tensors that have an entry for each block: the caller knows where the piece's own are.
Request RequestForPiece(const Request& whole, const Piece& piece, absl::Cord data);

}  // namespace narrowcast::engine
