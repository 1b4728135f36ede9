// A checkpoint's weights as the model sees them, apart from how they are stored.
//
// An Encoding says how numbers lie in stored tensors. A Matrix is a window into one, perhaps
// transposed. A Weight is a named tensor of plain numbers, put together from Matrices. So a
// quantized layer, one expert of a stack and a stack of separate experts can all be read alike, a
// few rows at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "narrowcast/checkpoint/model/source.h"
#include "narrowcast/engine/cutting/tiling.h"

namespace narrowcast::checkpoint {

class Layout;
using Window = engine::Tile;

// A matrix, or a stack of them with one's rows after another's.
struct Encoding {
  // Of a tensor that is not quantized. Its last dimension gives the columns, unless it has only
  // one.
  static Encoding Plain(const TensorInfo& tensor);

  bool quantized() const { return layout != nullptr; }
  const TensorInfo& elements() const { return tensors[0]; }
  const TensorInfo& scales() const { return tensors[1]; }
  int64_t row_bytes() const { return rows == 0 ? 0 : elements().bytes / rows; }
  int64_t scale_columns() const;
  // The row of the scales that a row of the elements uses.
  int64_t ScaleRow(int64_t row) const;
  // A window's elements, as they are stored.
  absl::Status Read(const Window& window, TensorReader& reader, std::span<uint8_t> bytes) const;

  const Layout* layout = nullptr;
  std::vector<TensorInfo> tensors;  // The elements, any scales, and then the layout's own.
  DataType type{};                  // Of the elements. Unset if the engine does not know it.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t matrix_rows = 0;  // No block spans two matrices of a stack.
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  DataType scale_type{};
  int64_t rows_per_write = 1;  // So many share stored bytes, and must be encoded together.
};

struct Matrix {
  int64_t rows() const { return transposed ? window.columns : window.rows; }
  int64_t columns() const { return transposed ? window.rows : window.columns; }
  Matrix Transposed() const { return {encoding, window, !transposed}; }
  Matrix Slice(const Window& within) const;

  std::shared_ptr<const Encoding> encoding;
  Window window;  // In the encoding's rows and columns, before it is transposed.
  bool transposed = false;
};

// A Matrix, and where it lies in a Weight's rows and columns.
struct Part {
  Matrix matrix;
  int64_t row = 0;
  int64_t column = 0;

  Window place() const { return {row, matrix.rows(), column, matrix.columns()}; }
  // Cut by rows into pieces that fit a core's cache. Each has a multiple of `unit_rows`, but for
  // the last.
  std::vector<Part> Pieces(int64_t unit_rows) const;
};

struct Weight : TensorInfo {
  // All of `encoding`, as `info`.
  static Weight Whole(TensorInfo info, Encoding encoding);

  // The window must lie inside one part.
  Matrix Slice(const Window& window) const;
  // Whether its bytes are those of one stored tensor.
  bool IsVerbatim() const;
  // The parts, cut into runs of whole pieces that are read at once. A band is one piece, unless it
  // is transposed: that takes a read for each of its columns, so it gets up to `transposed_bytes`.
  std::vector<Part> Bands(int64_t unit_rows, int64_t transposed_bytes = int64_t{8} << 20) const;

  std::string origin;  // The stored tensor whose place it takes in an output.
  // They cover its rows and columns, which are as in Encoding::Plain, in the order of their rows.
  std::vector<Part> parts;
  std::string stack;  // The name of the stack of experts that it was split from, if any.
};

}  // namespace narrowcast::checkpoint
