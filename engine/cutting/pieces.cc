#include "narrowcast/engine/cutting/pieces.h"

#include <utility>

namespace narrowcast::engine {

PieceList::PieceList(int64_t elements, std::function<Piece(int64_t)> piece_at)
    : piece_at_(std::move(piece_at)) {
  for (int64_t first = 0; first < elements; first += piece_at_(first).grid.elements) {
    starts_.push_back(first);
  }
}

Request RequestForPiece(const Request& whole, const Piece& piece, absl::Cord data) {
  const BlockGrid& grid = piece.grid;
  Request request = whole;
  request.input.shape.assign(grid.extent.begin(), grid.extent.begin() + grid.rank);
  request.input.data = std::move(data);
  request.first_index += piece.first_element;
  Scaling& scaling = request.scaling;
  scaling.block_shape.assign(grid.block.begin(), grid.block.begin() + grid.rank);
  scaling.scale = scaling.zero_point = scaling.range = scaling.importance = std::nullopt;
  scaling.search = piece.columns > 0;
  if (!scaling.search) return request;
  request.input.shape = {grid.elements / piece.columns, piece.columns};
  scaling.block_shape = {1, whole.scaling.block_shape.back()};
  return request;
}

}  // namespace narrowcast::engine
