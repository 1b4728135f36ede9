#include "narrowcast/engine/cutting/pieces.h"

#include <utility>

namespace narrowcast::engine {

PieceList::PieceList(const BlockGrid& grid, int64_t limit) : grid_(grid), limit_(limit) {
  for (int64_t first = 0; first < grid.elements;) {
    starts_.push_back(first);
    first += internal::NextPiece(grid, first, limit).grid.elements;
  }
}

Request RequestForPiece(const Request& whole, const Piece& piece, absl::Cord data) {
  const BlockGrid& grid = piece.grid;
  return {.operation = whole.operation,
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
          .first_index = whole.first_index + piece.first_element};
}

}  // namespace narrowcast::engine
