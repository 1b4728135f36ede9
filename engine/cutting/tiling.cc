#include "narrowcast/engine/cutting/tiling.h"

#include <algorithm>

#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::engine {

Tiling::Tiling(const ScaledCast& scaled, const Cost& cost, int64_t room)
    : search_(scaled.search), rows_(scaled.grid.elements / search_.columns) {
  constexpr int64_t kRowUnit = 16;  // The CPU searches so many rows at once.
  constexpr int64_t kRowsForFeedback = 2048;
  const auto fitting = [](double count, int64_t unit, int64_t most) {
    const auto units = static_cast<int64_t>(std::min(count, 0x1p60)) / unit;
    return std::min(std::max<int64_t>(units, 1) * unit, most);
  };
  const bool feedback = internal::HasFeedback(search_);
  const auto wanted_rows =
      static_cast<double>(std::min(rows_, feedback ? kRowsForFeedback : kRowUnit));
  const auto width = static_cast<double>(std::min(search_.width, search_.columns));
  const double per_element = cost.per_element + static_cast<double>(cost.per_block) / width;
  const auto per_column = static_cast<double>(cost.per_column);
  const auto space = static_cast<double>(room);
  tile_columns_ = fitting(space / (per_column + wanted_rows * per_element),
                          feedback ? search_.window : search_.width, search_.columns);
  tile_rows_ = fitting((space / static_cast<double>(tile_columns_) - per_column) / per_element,
                       kRowUnit, rows_);
  // Tiles of one height, so that the last is not left with a few rows and all the importance.
  const int64_t even = internal::DivideUp(rows_, internal::DivideUp(rows_, tile_rows_));
  tile_rows_ = std::min(tile_rows_, internal::DivideUp(even, kRowUnit) * kRowUnit);
}

Tile Tiling::TileAt(int64_t first_element) const {
  const int64_t row = first_element / (tile_rows_ * search_.columns) * tile_rows_;
  const int64_t rows = std::min(tile_rows_, rows_ - row);
  const int64_t column = (first_element - row * search_.columns) / rows;
  return {row, rows, column, std::min(tile_columns_, search_.columns - column)};
}

internal::Piece Tiling::PieceAt(int64_t first_element) const {
  const Tile tile = TileAt(first_element);
  return {.grid = *MakeBlockGrid({tile.rows, tile.columns}, {1, search_.width}),
          .first_element = first_element,
          .first_block = tile.row * internal::DivideUp(search_.columns, search_.width) +
                         tile.column / search_.width,
          .columns = tile.columns};
}

}  // namespace narrowcast::engine
