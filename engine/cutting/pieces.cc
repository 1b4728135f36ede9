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
  Request request{.operation = whole.operation,
                  .input = {whole.input.type,
                            {grid.extent.begin(), grid.extent.begin() + grid.rank},
                            std::move(data)},
                  .to = whole.to,
                  .rounding = whole.rounding,
                  .overflow = whole.overflow,
                  .scaling = {.block_shape = {grid.block.begin(), grid.block.begin() + grid.rank},
                              .rule = whole.scaling.rule,
                              .scale_type = whole.scaling.scale_type,
                              .global_scale = whole.scaling.global_scale},
                  .report_error = whole.report_error,
                  .first_index = whole.first_index + piece.first_element,
                  .subnormals = whole.subnormals,
                  .seed = whole.seed};
  if (piece.columns == 0) return request;
  request.input.shape = {grid.elements / piece.columns, piece.columns};
  request.scaling.block_shape = {1, whole.scaling.block_shape.back()};
  request.scaling.search = true;
  return request;
}

}  // namespace narrowcast::engine
