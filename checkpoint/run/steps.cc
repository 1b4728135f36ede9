#include "narrowcast/checkpoint/run/steps.h"

#include <algorithm>
#include <limits>

#include "narrowcast/checkpoint/run/rounded.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

constexpr int64_t kCopyBytes = kMiB;
constexpr int64_t kTransposedBytesOfAllThreads = 128 * kMiB;

// A piece is written by itself, so it holds whole blocks. With calibration it is sent with the
// moments of all its columns, which need many rows to pay.
int64_t UnitRows(const Step& step, const Plan& plan) {
  constexpr int64_t kCalibratedRows = 512;
  const Encoding& output = step.output;
  if (plan.calibration && step.scheme && step.scheme->search) return kCalibratedRows;
  return std::max(output.rows_per_write, output.block_rows);
}

}  // namespace

absl::StatusOr<std::optional<QuantizationError>> StepRunner::Join(size_t index, Worker& worker) {
  const absl::StatusOr<bool> last = DoPieces(index, worker);
  if (!last.ok()) {
    return Prefixed(last.status(), "tensor ", files::Quoted(plan_.steps[index].input.name), ": ");
  }
  if (!*last) return std::nullopt;
  Shared& shared = shared_[index];
  QuantizationError total;
  const absl::MutexLock lock(shared.mutex);
  for (const auto& [row, error] : std::exchange(shared.errors, {})) total += error;
  return total;
}

absl::StatusOr<bool> StepRunner::DoPieces(size_t index, Worker& worker) {
  const Step& step = plan_.steps[index];
  Shared& shared = shared_[index];
  ABSL_ASSIGN_OR_RETURN(const float global_scale, SharedGlobalScale(step, worker.reader));
  bool last = false;
  if (step.constant) {
    last = shared.converting.Join(1, [&](int64_t /*piece*/) {
      return worker.writer.Write(step.output.elements(), 0,
                                 engine::Borrow(&*step.constant, sizeof(float)));
    });
  } else if (!step.scheme && !step.rounded.empty()) {
    last = shared.converting.Join(
        1, [&](int64_t /*piece*/) { return StoreReplaced(step, worker.writer); });
  } else if (step.IsCopy()) {
    last = shared.converting.Join(internal::DivideUp(step.input.bytes, kCopyBytes),
                                  [&](int64_t piece) { return Copy(step, piece, worker); });
  } else {
    const std::vector<Part> bands =
        step.input.Bands(UnitRows(step, plan_), kTransposedBytesOfAllThreads / threads_);
    last = shared.converting.Join(std::ssize(bands), [&](int64_t number) -> absl::Status {
      const Part& band = bands[number];
      ABSL_RETURN_IF_ERROR(step.scheme ? QuantizeBand(index, band, global_scale, worker)
                                       : WritePlain(step, band, worker));
      return Advance(ByteSize(step.input.type, band.matrix.rows() * band.matrix.columns()));
    });
  }
  ABSL_RETURN_IF_ERROR(shared.converting.status());
  return last;
}

absl::Status StepRunner::Advance(int64_t bytes) const {
  return advance_(bytes) ? absl::OkStatus() : absl::CancelledError();
}

absl::Status StepRunner::Copy(const Step& step, int64_t piece, Worker& worker) const {
  const int64_t offset = piece * kCopyBytes;
  const int64_t size = std::min(kCopyBytes, step.input.bytes - offset);
  ABSL_ASSIGN_OR_RETURN(
      const absl::Cord data,
      worker.reader.ReadBytes(step.input.parts[0].matrix.encoding->elements(), offset, size));
  ABSL_RETURN_IF_ERROR(worker.writer.Write(step.output.elements(), offset, data));
  return Advance(size);
}

absl::Status StepRunner::WritePlain(const Step& step, const Part& band, Worker& worker) const {
  const Encoding& output = step.output;
  ABSL_ASSIGN_OR_RETURN(const absl::Cord data, worker.reader.Read(band.matrix, output.type));
  const int64_t start = band.row * output.row_bytes() + ByteSize(output.type, band.column);
  const int64_t width = ByteSize(output.type, band.matrix.columns());
  if (width == output.row_bytes()) return worker.writer.Write(output.elements(), start, data);
  for (int64_t row = 0; row < band.matrix.rows(); ++row) {
    ABSL_RETURN_IF_ERROR(worker.writer.Write(output.elements(), start + row * output.row_bytes(),
                                             data.Subcord(row * width, width)));
  }
  return absl::OkStatus();
}

absl::Status StepRunner::QuantizeBand(size_t index, const Part& band, float global_scale,
                                      Worker& worker) {
  const Step& step = plan_.steps[index];
  if (const int64_t matrix = band.row / step.output.matrix_rows; step.rounded.contains(matrix)) {
    if (band.row % step.output.matrix_rows > 0)
      return absl::OkStatus();  // Its first band does all.
    return StoreRounded(step, matrix, global_scale, worker.output, worker.writer);
  }
  const DataType type = step.input.type;
  const int64_t columns = band.matrix.columns();
  ABSL_ASSIGN_OR_RETURN(absl::Cord data, worker.reader.Read(band.matrix, type));
  const char* const start = data.Flatten().data();
  const std::string advice = "; give " + plan_.spell("ignore") + " to leave it as it is";
  for (const Part& piece : band.Pieces(UnitRows(step, plan_))) {
    const int64_t offset = ByteSize(type, (piece.row - band.row) * columns);
    const int64_t count = piece.matrix.rows() * columns;
    ABSL_RETURN_IF_ERROR(CheckFinite(type, start + offset, count, advice));
    ABSL_RETURN_IF_ERROR(QuantizePiece(index, piece, data.Subcord(offset, ByteSize(type, count)),
                                       global_scale, worker));
  }
  return absl::OkStatus();
}

absl::Status StepRunner::QuantizePiece(size_t index, const Part& piece, absl::Cord data,
                                       float global_scale, Worker& worker) {
  const Step& step = plan_.steps[index];
  const Encoding& output = step.output;
  const DataType type = step.input.type;
  const int64_t count = piece.matrix.rows() * output.columns;
  engine::Request request{.operation = engine::Operation::kQuantize,
                          .input = {type, {piece.matrix.rows(), output.columns}, std::move(data)},
                          .to = output.type,
                          .scaling = {.block_shape = {output.block_rows, output.block_columns},
                                      .rule = step.scheme->rule,
                                      .scale_type = output.scale_type,
                                      .search = step.scheme->search},
                          .report_error = true};
  if (!step.fused.empty()) {
    request.scaling.global_scale = engine::FlatTensor(DataType::kFloat32, &global_scale, 1);
  }
  if (const files::SafetensorsEntry* const entry =
          plan_.calibration && step.scheme->search
              ? plan_.calibration->Find(step.input, piece.row / output.matrix_rows)
              : nullptr) {
    const std::span<uint8_t> bytes = worker.importance.Take(entry->bytes);
    ABSL_RETURN_IF_ERROR(plan_.calibration->ReadInto(*entry, bytes));
    request.scaling.importance = {DataType::kFloat32, entry->shape, worker.importance.Lend(bytes)};
  }
  const std::span<uint8_t> elements = worker.output.Take(ByteSize(output.type, count));
  ABSL_ASSIGN_OR_RETURN(const engine::Result result,
                        converter_.ConvertInto(request, absl::MakeSpan(elements)));
  ABSL_RETURN_IF_ERROR(
      output.layout->Encode(output, piece.row, elements, *result.scaling, worker.writer));
  Shared& shared = shared_[index];
  const absl::MutexLock lock(shared.mutex);
  shared.errors[piece.row] = *result.error;
  return absl::OkStatus();
}

absl::StatusOr<float> StepRunner::SharedGlobalScale(const Step& step, MatrixReader& reader) {
  const auto agrees = [&](size_t other) {
    return plan_.steps[other].global_scale == step.global_scale;
  };
  if (step.global_scale && std::ranges::all_of(step.fused, agrees)) return *step.global_scale;
  for (const size_t member : step.fused) {
    Weight weight = plan_.steps[member].input;
    // The largest magnitude does not depend on the order, so it is read as it is stored.
    for (Part& part : weight.parts) part.matrix.transposed = false;
    const std::vector<Part> pieces = weight.Bands(1);
    Shared& shared = shared_[member];
    shared.measuring.Join(std::ssize(pieces), [&](int64_t number) -> absl::Status {
      const Matrix& matrix = pieces[number].matrix;
      ABSL_ASSIGN_OR_RETURN(absl::Cord data, reader.Read(matrix, weight.type));
      const internal::Range range =
          cpu::internal::MeasureTensor({.cast = {.from = weight.type},
                                        .grid = {.elements = matrix.rows() * matrix.columns()},
                                        .rule = ScaleRule::kNvfp4},
                                       reinterpret_cast<const uint8_t*>(data.Flatten().data()));
      const absl::MutexLock lock(shared.mutex);
      shared.largest = std::max(shared.largest, range.largest());
      return Advance(0);
    });
  }
  internal::Range all;
  for (const size_t member : step.fused) {
    Shared& shared = shared_[member];
    ABSL_RETURN_IF_ERROR(shared.measuring.Await());
    const absl::MutexLock lock(shared.mutex);
    all.Merge({.above = shared.largest});
  }
  // The checkpoint stores its reciprocal, which must be finite.
  return std::max(internal::GlobalScaleOf(all), std::numeric_limits<float>::min());
}

}  // namespace narrowcast::checkpoint
