#include "narrowcast/checkpoint/run/matrix_reader.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "absl/status/status_macros.h"
#include "narrowcast/checkpoint/layouts/codes.h"
#include "narrowcast/checkpoint/run/transpose.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

template <typename T>
std::span<uint8_t> BytesOf(std::span<T> values) {
  return {reinterpret_cast<uint8_t*>(values.data()), values.size_bytes()};
}

template <typename T>
engine::Tensor FlatTensor(DataType type, const std::vector<T>& values) {
  const int64_t count = std::ssize(values);
  return {type, {count}, engine::CopyToCord(values.data(), ByteSize(type, count))};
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
    NARROWCAST_RETURN_IF_ERROR(ReadWindow(*matrix.encoding, window, type, piece));
    return piece_.Lend(piece);
  }
  const int64_t step = std::max<int64_t>(kStripeElements / window.columns / 32, 1) * 32;
  for (int64_t first = 0; first < window.rows; first += step) {
    const Window part = {window.row + first, std::min(step, window.rows - first), window.column,
                         window.columns};
    const std::span<uint8_t> stripe = stripe_.Take(ByteSize(type, part.rows * part.columns));
    NARROWCAST_RETURN_IF_ERROR(ReadWindow(*matrix.encoding, part, type, stripe));
    Transpose(ByteSize(type, 1), stripe.data(), part.rows, part.columns,
              piece.data() + ByteSize(type, first), window.rows);
  }
  return piece_.Lend(piece);
}

absl::StatusOr<absl::Cord> MatrixReader::ReadBytes(const StoredTensor& tensor, int64_t offset,
                                                   int64_t size) {
  const std::span<uint8_t> piece = piece_.Take(size);
  NARROWCAST_RETURN_IF_ERROR(ReadInto(tensor, offset, piece));
  return piece_.Lend(piece);
}

absl::Status MatrixReader::ReadInto(const StoredTensor& tensor, int64_t offset,
                                    std::span<uint8_t> bytes) {
  ABSL_ASSIGN_OR_RETURN(const files::File* const file,
                        shard_.Get(tensor.shard, [&] { return source_.OpenShard(tensor.shard); }));
  return file->ReadInto(tensor.offset + offset, AsChars(bytes));
}

absl::Status MatrixReader::ReadStored(const Encoding& encoding, const Window& window,
                                      std::span<uint8_t> bytes) {
  const int64_t stride = encoding.row_bytes();
  const int64_t width = ByteSize(encoding.type, window.columns);
  const int64_t start = window.row * stride + ByteSize(encoding.type, window.column);
  if (width == stride) return ReadInto(encoding.elements(), start, bytes);
  for (int64_t row = 0; row < window.rows; ++row) {
    NARROWCAST_RETURN_IF_ERROR(
        ReadInto(encoding.elements(), start + row * stride, bytes.subspan(row * width, width)));
  }
  return absl::OkStatus();
}

absl::Status MatrixReader::ReadWindow(const Encoding& encoding, const Window& window, DataType type,
                                      std::span<uint8_t> bytes) {
  if (encoding.type == type) return ReadStored(encoding, window, bytes);
  const int64_t count = window.rows * window.columns;
  const std::span<uint8_t> stored = stored_.Take(ByteSize(encoding.type, count));
  NARROWCAST_RETURN_IF_ERROR(ReadStored(encoding, window, stored));
  if (encoding.offset_binary) FlipSigns(encoding.type, stored);
  engine::Request request{
      .input = {encoding.type, {window.rows, window.columns}, stored_.Lend(stored)}, .to = type};
  if (encoding.quantized()) {
    request.operation = engine::Operation::kDequantize;
    ABSL_ASSIGN_OR_RETURN(request.scaling, ReadScaling(encoding, window));
  }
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

// A window need not start or end with a block. So it gets blocks of its own, each one row high and
// inside one of the stored blocks, whose scale it repeats.
absl::StatusOr<engine::Scaling> MatrixReader::ReadScaling(const Encoding& encoding,
                                                          const Window& window) {
  float global = 1;
  if (const Component* stored = encoding.Find(Role::kGlobalScale)) {
    NARROWCAST_RETURN_IF_ERROR(ReadInto(*stored, 0, BytesOf(std::span(&global, 1))));
  }
  const int64_t last_row = window.row + window.rows - 1;
  const int64_t stride = encoding.scale_columns();
  const int64_t first = encoding.ScaleRow(window.row) * stride;
  std::vector<float> stored((encoding.ScaleRow(last_row) + 1) * stride - first);
  std::vector<uint8_t> codes(ByteSize(encoding.scale_type, std::ssize(stored)));
  NARROWCAST_RETURN_IF_ERROR(
      ReadInto(*encoding.Find(Role::kScale), ByteSize(encoding.scale_type, first), codes));
  NARROWCAST_RETURN_IF_ERROR(cpu::Convert({encoding.scale_type, DataType::kFloat32}, codes.data(),
                                          stored.data(), std::ssize(stored))
                                 .status());

  std::vector<uint32_t> words;
  const int64_t per_word = ZeroPointsPerWord(encoding.type);
  if (const Component* zero = encoding.Find(Role::kZeroPoint)) {
    words.resize((last_row / per_word - window.row / per_word + 1) * stride);
    NARROWCAST_RETURN_IF_ERROR(ReadInto(*zero,
                                        ByteSize(DataType::kInt32, window.row / per_word * stride),
                                        BytesOf(std::span(words))));
  }

  const int64_t width =
      stride == 1 ? window.columns : std::gcd(encoding.block_columns, window.column);
  std::vector<int64_t> blocks;
  for (int64_t column = 0; column < window.columns; column += width) {
    blocks.push_back((window.column + column) / encoding.block_columns);
  }
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  scales.reserve(window.rows * blocks.size());
  for (int64_t row = window.row; row <= last_row; ++row) {
    const float* const of_row = &stored[encoding.ScaleRow(row) * stride - first];
    for (const int64_t block : blocks) {
      // Other tools write 0 for a block of zeros. The engine refuses that, so it gets the least
      // scale.
      const float scale = of_row[block] / global;
      scales.push_back(scale == 0 ? std::numeric_limits<float>::denorm_min() : scale);
      if (words.empty()) continue;
      const uint32_t word = words[(row / per_word - window.row / per_word) * stride + block];
      zero_points.push_back(UnpackZeroPoint(encoding.type, word, row));
    }
  }
  engine::Scaling scaling{.block_shape = {1, width},
                          .scale = FlatTensor(DataType::kFloat32, scales)};
  if (!words.empty()) scaling.zero_point = FlatTensor(DataType::kInt32, zero_points);
  return scaling;
}

}  // namespace narrowcast::checkpoint
