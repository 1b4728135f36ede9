#include "narrowcast/kernels/block_grid.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {
namespace {

using internal::DivideUp;

// Keeps a size in bits, of any format, within int64_t.
constexpr int64_t kMaxElements = int64_t{1} << 56;

// Adds an inner dimension to a grid that has elements. False if that takes too many dimensions.
bool Append(BlockGrid& grid, int64_t extent, int64_t block) {
  if (block < 0 || block > extent) block = extent;
  grid.elements *= extent;
  grid.blocks *= DivideUp(extent, block);
  int64_t& outer_extent = grid.extent[grid.rank - 1];
  int64_t& outer_block = grid.block[grid.rank - 1];
  if (block == extent || outer_extent == 1 || (outer_block == 1 && extent % block == 0)) {
    outer_extent *= extent;
    outer_block *= block;
    return true;
  }
  if (grid.rank == BlockGrid::kMaxRank) return false;
  grid.extent[grid.rank] = extent;
  grid.block[grid.rank++] = block;
  return true;
}

constexpr BlockGrid kScalar = {.extent = {1}, .elements = 1, .blocks = 1};

int64_t InnerElements(const BlockGrid& grid, int dim) {
  int64_t elements = 1;
  for (++dim; dim < grid.rank; ++dim) elements *= grid.extent[dim];
  return elements;
}

internal::Piece PieceAlong(const BlockGrid& grid, int dim, int64_t first_element, int64_t length) {
  internal::Piece piece{.grid = kScalar,
                        .first_element = first_element,
                        .first_block = internal::RowRunAt(grid, first_element).block};
  Append(piece.grid, length, grid.block[dim]);
  for (++dim; dim < grid.rank; ++dim) Append(piece.grid, grid.extent[dim], grid.block[dim]);
  return piece;
}

}  // namespace

std::string ShapeToString(ShapeView shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<int64_t> ElementCount(ShapeView shape) {
  int64_t product = 1;  // Of the dimensions other than 0.
  for (const int64_t extent : shape) {
    if (extent < 0) {
      return Invalid("shape ", ShapeToString(shape), " has the negative dimension ", extent);
    }
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product) ||
        product > kMaxElements) {
      return Invalid("shape ", ShapeToString(shape),
                     " overflows: its dimensions multiply to over 2^56");
    }
  }
  return std::ranges::find(shape, 0) == shape.end() ? product : 0;
}

Shape ScaleShape(ShapeView shape, ShapeView block_shape) {
  Shape blocks(shape.size(), 1);
  for (size_t dim = 0; dim < block_shape.size(); ++dim) {
    if (block_shape[dim] > 0) blocks[dim] = DivideUp(shape[dim], block_shape[dim]);
  }
  return blocks;
}

absl::StatusOr<BlockGrid> MakeBlockGrid(ShapeView shape, ShapeView block_shape) {
  ABSL_ASSIGN_OR_RETURN(const int64_t elements, ElementCount(shape));
  const auto refuse = [&](const auto&... reason) {
    return Invalid("block_shape ", ShapeToString(block_shape), reason...);
  };
  if (!block_shape.empty() && block_shape.size() != shape.size()) {
    return refuse(" must be empty or have an entry for each dimension of shape ",
                  ShapeToString(shape));
  }
  for (const int64_t block : block_shape) {
    if (block < 1 && block != -1)
      return refuse(" has ", block, "; each entry must be -1 or positive");
  }
  if (elements == 0) return BlockGrid{.blocks = *ElementCount(ScaleShape(shape, block_shape))};

  BlockGrid grid = kScalar;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (!Append(grid, shape[dim], block_shape.empty() ? -1 : block_shape[dim])) {
      return refuse(" cuts shape ", ShapeToString(shape), " along more than ", BlockGrid::kMaxRank,
                    " separate dimensions");
    }
  }
  return grid;
}

namespace internal {

Piece NextPiece(const BlockGrid& grid, int64_t first_element, int64_t limit) {
  if (grid.elements <= limit) return {.grid = grid};
  int dim = 0;
  while (InnerElements(grid, dim) > limit) ++dim;
  const int64_t inner = InnerElements(grid, dim);
  const int64_t position = first_element / inner % grid.extent[dim];
  const int64_t block = grid.block[dim];
  const bool whole_blocks = block * inner <= limit;
  const int64_t unit = whole_blocks ? block : 1;
  int64_t units = limit / inner / unit;
  if (units >= kQuad) units -= units % kQuad;  // So that packed data is cut between bytes.
  int64_t length = std::min(units * unit, grid.extent[dim] - position);
  if (!whole_blocks) length = std::min(length, block - position % block);
  return PieceAlong(grid, dim, first_element, length);
}

int64_t PieceLimit(const BlockGrid& grid, double per_element, int64_t per_block, int64_t room) {
  // No piece has more blocks for each element than an innermost row has.
  const int64_t row = grid.extent[grid.rank - 1];
  const int64_t row_blocks = DivideUp(row, grid.block[grid.rank - 1]);
  per_element += static_cast<double>(per_block * row_blocks) / static_cast<double>(row);
  if (per_element == 0) return kMaxElements;
  const auto limit = static_cast<int64_t>(
      std::min(static_cast<double>(room) / per_element, static_cast<double>(kMaxElements)));
  constexpr int64_t kAlignedElements = 1024;  // Keeps the kernels on their vector paths.
  return limit < kAlignedElements ? std::max<int64_t>(limit, kQuad)
                                  : limit - limit % kAlignedElements;
}

bool PiecesHoldWholeBlocks(const BlockGrid& grid, int64_t limit) {
  int dim = 0;
  while (dim + 1 < grid.rank && grid.block[dim] == 1) ++dim;
  return grid.block[dim] * InnerElements(grid, dim) <= limit;
}

Piece BlockRows(const BlockGrid& grid, int64_t first, int64_t count) {
  const int64_t position = first * grid.block[0];
  return PieceAlong(grid, 0, position * InnerElements(grid, 0),
                    std::min(count * grid.block[0], grid.extent[0] - position));
}

}  // namespace internal
}  // namespace narrowcast
