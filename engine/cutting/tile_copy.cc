#include "narrowcast/engine/cutting/tile_copy.h"

#include "narrowcast/kernels/block_runs.h"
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
  NARROWCAST_RETURN_IF_ERROR(whole_.input.CopyRowsTo(rows, input.get()));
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
  NARROWCAST_RETURN_IF_ERROR(scatter(scaled.scale_type, scale_.get(), whole_.scales.scale));
  if (!zero_points_.empty()) {
    NARROWCAST_RETURN_IF_ERROR(
        scatter(DataType::kInt32, zero_points_.data(), whole_.scales.zero_point));
  }
  return whole_.output.CopyRowsFrom(RowsOf(scaled.cast.to, tile_, scaled.search.columns),
                                    output_.get());
}

}  // namespace narrowcast::engine
