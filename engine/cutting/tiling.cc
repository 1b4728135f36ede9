#include "narrowcast/engine/cutting/tiling.h"

#include <algorithm>

#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

// Of a tile in a matrix of `type` that has rows of `columns`.
TensorBytes::Rows RowsOf(DataType type, const Tile& tile, int64_t columns) {
  return {.offset = ByteSize(type, tile.row * columns + tile.column),
          .stride = ByteSize(type, columns),
          .width = ByteSize(type, tile.columns),
          .count = tile.rows};
}

}  // namespace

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

TileCopy::TileCopy(const Task& whole, const Tile& tile, Task& task)
    : whole_(whole),
      tile_(tile),
      row_blocks_(task.scaled.grid.blocks / tile.rows),
      output_(Allocate(ByteSize(task.scaled.cast.to, task.scaled.grid.elements))),
      scale_(Allocate(ByteSize(task.scaled.scale_type, task.scaled.grid.blocks))),
      zero_points_(whole.scales.zero_point == nullptr ? 0 : task.scaled.grid.blocks) {
  task.output = {output_.get(), ByteSize(task.scaled.cast.to, task.scaled.grid.elements)};
  task.scales.scale = scale_.get();
  if (!zero_points_.empty()) task.scales.zero_point = zero_points_.data();
}

absl::StatusOr<TensorBytes> TileCopy::GatherInput() const {
  const TensorBytes::Rows rows =
      RowsOf(whole_.scaled.cast.from, tile_, whole_.scaled.search.columns);
  Buffer input = Allocate(rows.width * rows.count);
  ABSL_RETURN_IF_ERROR(whole_.input.CopyRowsTo(rows, input.get()));
  return TensorBytes(ToCord(std::move(input), rows.width * rows.count));
}

absl::Status TileCopy::ScatterResults() const {
  const ScaledCast& scaled = whole_.scaled;
  const Tile blocks = {tile_.row, tile_.rows, tile_.column / scaled.search.width, row_blocks_};
  const auto scatter = [&](DataType type, const void* from, void* to) {
    const int64_t across = internal::DivideUp(scaled.search.columns, scaled.search.width);
    return TensorBytes(static_cast<uint8_t*>(to), ByteSize(type, scaled.grid.blocks))
        .CopyRowsFrom(RowsOf(type, blocks, across), static_cast<const uint8_t*>(from));
  };
  ABSL_RETURN_IF_ERROR(scatter(scaled.scale_type, scale_.get(), whole_.scales.scale));
  if (!zero_points_.empty()) {
    ABSL_RETURN_IF_ERROR(scatter(DataType::kInt32, zero_points_.data(), whole_.scales.zero_point));
  }
  return whole_.output.CopyRowsFrom(RowsOf(scaled.cast.to, tile_, scaled.search.columns),
                                    output_.get());
}

}  // namespace narrowcast::engine
