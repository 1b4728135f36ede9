// How a tensor divides into blocks that each have a scale.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace narrowcast {

using Shape = std::vector<int64_t>;
using ShapeView = absl::Span<const int64_t>;

// "[2, 3]"
std::string ShapeToString(ShapeView shape);

// INVALID_ARGUMENT for a negative dimension, or a size in bits that 64 bits cannot count.
absl::StatusOr<int64_t> ElementCount(ShapeView shape);

// Blocks along each dimension. `block_shape` must have been accepted by MakeBlockGrid.
Shape ScaleShape(ShapeView shape, ShapeView block_shape);

// A shape and its block shape, with neighbouring dimensions merged wherever that keeps every
// element in its block. Scales per tensor, per row and per group all come out with rank 1.
struct BlockGrid {
  static constexpr int kMaxRank = 6;

  int rank = 1;
  std::array<int64_t, kMaxRank> extent = {0};
  std::array<int64_t, kMaxRank> block = {1};
  int64_t elements = 0;
  int64_t blocks = 0;  // Numbered in row-major order.
};

// `block_shape` has an entry for each dimension, -1 for all of it, or is empty for a single block.
absl::StatusOr<BlockGrid> MakeBlockGrid(ShapeView shape, ShapeView block_shape);

namespace internal {

// Consecutive elements that form a tensor of their own, whose scales are consecutive too.
struct Piece {
  BlockGrid grid;
  int64_t first_element = 0;
  int64_t first_block = 0;
  int64_t columns = 0;  // Only if it is a tile of a search: see engine::Tiling.
};

// The piece of at most `limit` elements that follows those before it, which end at `first_element`.
Piece NextPiece(const BlockGrid& grid, int64_t first_element, int64_t limit);

// A limit under which a piece takes no more than `room`, but for two partial blocks.
int64_t PieceLimit(const BlockGrid& grid, double per_element, int64_t per_block, int64_t room);

// Whether such pieces hold whole blocks.
bool PiecesHoldWholeBlocks(const BlockGrid& grid, int64_t limit);

// `count` of the grid's block rows from `first`, or as many as remain. A block row is all the
// blocks that have one index along the grid's first dimension.
Piece BlockRows(const BlockGrid& grid, int64_t first, int64_t count);

}  // namespace internal
}  // namespace narrowcast
