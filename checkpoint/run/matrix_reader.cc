#include "narrowcast/checkpoint/run/matrix_reader.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/checkpoint/run/transpose.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

// A window need not start or end with a block. So it gets blocks of its own, each one row high and
// inside one of the stored blocks, whose scale it repeats.
engine::Scaling ScalingOf(const Encoding& encoding, const Window& window,
                          const BlockScales& stored) {
  const int64_t stride = encoding.scale_columns();
  const int64_t width =
      stride == 1 ? window.columns : std::gcd(encoding.block_columns, window.column);
  std::vector<int64_t> blocks;
  for (int64_t column = 0; column < window.columns; column += width) {
    blocks.push_back((window.column + column) / encoding.block_columns);
  }
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  scales.reserve(window.rows * blocks.size());
  const int64_t first_row = encoding.ScaleRow(window.row);
  for (int64_t row = window.row; row < window.row + window.rows; ++row) {
    const int64_t first = (encoding.ScaleRow(row) - first_row) * stride;
    for (const int64_t block : blocks) {
      // Other tools write 0 for a block of zeros. The engine refuses that, so it gets the least
      // scale.
      const float scale = stored.scales[first + block];
      scales.push_back(scale == 0 ? std::numeric_limits<float>::denorm_min() : scale);
      if (!stored.zero_points.empty()) zero_points.push_back(stored.zero_points[first + block]);
    }
  }
  engine::Scaling scaling{
      .block_shape = {1, width},
      .scale = engine::FlatTensor(DataType::kFloat32, scales.data(), std::ssize(scales))};
  if (!zero_points.empty())
    scaling.zero_point =
        engine::FlatTensor(DataType::kInt32, zero_points.data(), std::ssize(zero_points));
  return scaling;
}

}  // namespace

absl::Status CheckFinite(DataType type, const void* data, int64_t count, std::string_view advice) {
  // Only the MX rules see infinities and NaN.
  const internal::Range range = cpu::internal::MeasureTensor(
      {.cast = {.from = type}, .grid = {.elements = count}, .rule = ScaleRule::kMxFloor},
      static_cast<const uint8_t*>(data));
  if (range.largest() < internal::kInfinityBits) return absl::OkStatus();
  return Invalid("it holds ", range.largest() == internal::kInfinityBits ? "an infinity" : "NaN",
                 advice);
}

absl::StatusOr<absl::Cord> MatrixReader::Read(const Matrix& matrix, DataType type) {
  // A stripe stays in a core's cache between its read and its transposition, and has rows enough
  // to fill several cache lines of each row that it is written to.
  constexpr int64_t kStripeElements = int64_t{1} << 19;
  const Window& window = matrix.window;
  const std::span<uint8_t> piece = piece_.Take(ByteSize(type, window.rows * window.columns));
  if (!matrix.transposed) {
    ABSL_RETURN_IF_ERROR(ReadWindow(*matrix.encoding, window, type, piece));
    return piece_.Lend(piece);
  }
  const int64_t step = std::max<int64_t>(kStripeElements / window.columns / 32, 1) * 32;
  for (int64_t first = 0; first < window.rows; first += step) {
    const Window part = {window.row + first, std::min(step, window.rows - first), window.column,
                         window.columns};
    const std::span<uint8_t> stripe = stripe_.Take(ByteSize(type, part.rows * part.columns));
    ABSL_RETURN_IF_ERROR(ReadWindow(*matrix.encoding, part, type, stripe));
    Transpose(ByteSize(type, 1), stripe.data(), part.rows, part.columns,
              piece.data() + ByteSize(type, first), window.rows);
  }
  return piece_.Lend(piece);
}

absl::StatusOr<absl::Cord> MatrixReader::ReadBytes(const TensorInfo& tensor, int64_t offset,
                                                   int64_t size) {
  const std::span<uint8_t> piece = piece_.Take(size);
  ABSL_RETURN_IF_ERROR(reader_->Read(tensor, offset, piece));
  return piece_.Lend(piece);
}

absl::Status MatrixReader::ReadWindow(const Encoding& encoding, const Window& window, DataType type,
                                      std::span<uint8_t> bytes) {
  if (encoding.type == type) return encoding.Read(window, *reader_, bytes);
  const int64_t count = window.rows * window.columns;
  const std::span<uint8_t> stored = stored_.Take(ByteSize(encoding.type, count));
  engine::Request request{.to = type};
  if (encoding.quantized()) {
    ABSL_ASSIGN_OR_RETURN(const BlockScales blocks,
                          encoding.layout->Decode(encoding, window, stored, *reader_));
    request.operation = engine::Operation::kDequantize;
    request.scaling = ScalingOf(encoding, window, blocks);
  } else {
    ABSL_RETURN_IF_ERROR(encoding.Read(window, *reader_, stored));
  }
  request.input = {encoding.type, {window.rows, window.columns}, stored_.Lend(stored)};
  ABSL_ASSIGN_OR_RETURN(const engine::Result result,
                        converter_.ConvertInto(request, absl::MakeSpan(bytes)));
  if (encoding.quantized()) {
    return CheckFinite(type, bytes.data(), count,
                       absl::StrCat(" once it is dequantized to ", Name(type)));
  }
  // Infinities that it held already, as a mask may, are none of the cast's doing.
  if (result.counts.overflow == 0) return absl::OkStatus();
  return Invalid("it holds numbers that are too large for ", Name(type));
}

}  // namespace narrowcast::checkpoint
