// Cuts a searched quantize into tiles: some rows of some whole windows of columns.
//
// A piece needs the importance of all its columns, which for moments is as much as 256 rows of
// weights. So tiles are tall and narrow, and each pays for few windows. A tile that is narrower
// than the tensor is not consecutive, and is copied. As a Piece, its `first_element` only counts
// the elements of the tiles before it.
#pragma once

#include <cstdint>
#include <vector>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/cutting/cost.h"

namespace narrowcast::engine {

// A rectangle of a matrix.
struct Tile {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;

  Tile Transposed() const { return {column, columns, row, rows}; }
  bool operator==(const Tile&) const = default;
};

class Tiling {
 public:
  // The tensor has elements. The smallest tile may take more than `room`.
  Tiling(const ScaledCast& scaled, const Cost& cost, int64_t room);

  // Both take the `first_element` of a piece.
  Tile TileAt(int64_t first_element) const;
  internal::Piece PieceAt(int64_t first_element) const;

 private:
  Search search_;
  int64_t rows_;
  int64_t tile_rows_ = 0;
  int64_t tile_columns_ = 0;
};

// The memory of a tile that is narrower than its tensor, and the copies into and out of it.
// Only GPU memory can make its methods fail.
class TileCopy {
 public:
  // Points the output and the scales of `task`, which is for `tile`, at memory of its own.
  TileCopy(const Task& whole, const Tile& tile, Task& task);

  absl::StatusOr<TensorBytes> GatherInput() const;
  // Once the task has run.
  absl::Status ScatterResults() const;

 private:
  const Task& whole_;
  const Tile tile_;
  const int64_t row_blocks_;
  Buffer output_;
  Buffer scale_;
  std::vector<int32_t> zero_points_;
};

}  // namespace narrowcast::engine
