// The pieces that a tensor is cut into. A piece is a run of consecutive elements that is a tensor
// of its own, and whose scales are consecutive too.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "narrowcast/engine/request.h"

namespace narrowcast::engine {

using internal::Piece;

// A tensor with no elements has no pieces. Immutable.
class PieceList {
 public:
  // `piece_at` gives the piece that starts where another has ended.
  PieceList(int64_t elements, std::function<Piece(int64_t)> piece_at);

  int64_t size() const { return std::ssize(starts_); }
  Piece operator[](int64_t index) const { return piece_at_(starts_[index]); }

 private:
  std::function<Piece(int64_t)> piece_at_;
  std::vector<int64_t> starts_;
};

// What `whole` asks for, but of one piece, whose bytes are `data`. It leaves out the scaling's
// tensors that have an entry for each block or column: the caller knows where the piece's own are.
Request RequestForPiece(const Request& whole, const Piece& piece, absl::Cord data);

}  // namespace narrowcast::engine
