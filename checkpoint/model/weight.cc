#include "narrowcast/checkpoint/model/weight.h"

#include <algorithm>
#include <numeric>

#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

int64_t PieceRows(const Matrix& matrix, int64_t unit_rows) {
  // Small enough to stay in a core's cache from the read to the write.
  constexpr int64_t kPieceElements = int64_t{1} << 19;
  // A transposed matrix's rows are stored columns, and a read must start on a byte.
  constexpr int64_t kTransposedUnit = 32;
  const int64_t unit = matrix.transposed ? std::lcm(unit_rows, kTransposedUnit) : unit_rows;
  return std::max<int64_t>(kPieceElements / matrix.columns() / unit, 1) * unit;
}

void AppendRuns(const Part& part, int64_t run_rows, std::vector<Part>& runs) {
  const auto& [matrix, row, column] = part;
  for (int64_t first = 0; first < matrix.rows(); first += run_rows) {
    const int64_t rows = std::min(run_rows, matrix.rows() - first);
    runs.push_back({matrix.Slice({first, rows, 0, matrix.columns()}), row + first, column});
  }
}

}  // namespace

using internal::DivideUp;

Encoding Encoding::Plain(const TensorInfo& tensor) {
  const int64_t elements = ElementCount(tensor.shape).value_or(0);
  const int64_t columns = tensor.shape.size() > 1 && elements > 0 ? tensor.shape.back() : 1;
  return {.tensors = {tensor},
          .type = tensor.type,
          .rows = elements / columns,
          .columns = columns,
          .matrix_rows = elements / columns};
}

int64_t Encoding::scale_columns() const { return DivideUp(columns, block_columns); }

int64_t Encoding::ScaleRow(int64_t row) const {
  return row / matrix_rows * DivideUp(matrix_rows, block_rows) + row % matrix_rows / block_rows;
}

absl::Status Encoding::Read(const Window& window, TensorReader& reader,
                            std::span<uint8_t> bytes) const {
  const int64_t stride = row_bytes();
  const int64_t width = ByteSize(type, window.columns);
  const int64_t start = window.row * stride + ByteSize(type, window.column);
  if (width == stride) return reader.Read(elements(), start, bytes);
  for (int64_t row = 0; row < window.rows; ++row) {
    ABSL_RETURN_IF_ERROR(
        reader.Read(elements(), start + row * stride, bytes.subspan(row * width, width)));
  }
  return absl::OkStatus();
}

Matrix Matrix::Slice(const Window& within) const {
  Window stored = transposed ? within.Transposed() : within;
  stored.row += window.row;
  stored.column += window.column;
  return {encoding, stored, transposed};
}

std::vector<Part> Part::Pieces(int64_t unit_rows) const {
  std::vector<Part> pieces;
  AppendRuns(*this, PieceRows(matrix, unit_rows), pieces);
  return pieces;
}

Weight Weight::Whole(TensorInfo info, Encoding encoding) {
  std::string origin = encoding.elements().name;
  const Window all{0, encoding.rows, 0, encoding.columns};
  return {std::move(info),
          std::move(origin),
          {{{std::make_shared<Encoding>(std::move(encoding)), all}}}};
}

Matrix Weight::Slice(const Window& window) const {
  const auto after = std::ranges::partition_point(parts, [&](const Part& part) {
    return part.row + part.matrix.rows() <= window.row ||
           (part.row <= window.row && part.column <= window.column);
  });
  const Part& part = *std::prev(after);
  return part.matrix.Slice(
      {window.row - part.row, window.rows, window.column - part.column, window.columns});
}

bool Weight::IsVerbatim() const {
  const auto& [encoding, window, transposed] = parts.front().matrix;
  return parts.size() == 1 && !transposed && !encoding->quantized() && encoding->type == type &&
         window == Window{0, encoding->rows, 0, encoding->columns};
}

std::vector<Part> Weight::Bands(int64_t unit_rows, int64_t transposed_bytes) const {
  std::vector<Part> bands;
  for (const Part& part : parts) {
    const int64_t piece_rows = PieceRows(part.matrix, unit_rows);
    const int64_t piece_bytes = ByteSize(type, piece_rows * part.matrix.columns());
    const int64_t pieces = part.matrix.transposed ? transposed_bytes / piece_bytes : 1;
    AppendRuns(part, std::max<int64_t>(pieces, 1) * piece_rows, bands);
  }
  return bands;
}

}  // namespace narrowcast::checkpoint
