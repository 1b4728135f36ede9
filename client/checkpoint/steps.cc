#include "narrowcast/client/checkpoint/steps.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

using engine::Piece;
using engine::PieceList;
using files::File;

// Small enough to stay in a core's cache from the read to the write.
constexpr int64_t kPieceElements = int64_t{1} << 19;
constexpr int64_t kCopyBytes = kMiB;

// Each piece is read and written by itself. So it starts on a byte, and holds whole blocks if their
// scales are to be computed.
absl::StatusOr<PieceList> PiecesOf(const Step& step) {
  const absl::StatusOr<BlockGrid> grid = MakeBlockGrid(step.shape, step.block_shape);
  if (!grid.ok()) return grid.status();
  const bool packed = FormatOf(step.narrow_type).bits < 8;
  int64_t limit = kPieceElements;
  if (grid->elements > 0 && (packed || step.kind == Step::Kind::kQuantize)) {
    const int64_t block_row = internal::BlockRows(*grid, 0, 1).grid.elements;
    limit = std::max(limit, block_row * (packed ? internal::kQuad : 1));
  }
  return PieceList(*grid, limit);
}

absl::StatusOr<absl::Cord> ReadPiece(const StoredTensor& tensor, DataType type, const Piece& piece,
                                     PieceBuffers& buffers) {
  return buffers.Read(tensor, ByteSize(type, piece.first_element),
                      ByteSize(type, piece.grid.elements));
}

// Converting would turn these into ordinary numbers, and hide that the model is broken.
absl::Status CheckFinite(DataType type, const void* data, int64_t count, std::string_view advice) {
  // Only the MX rules see infinities and NaN.
  const internal::Range range = cpu::internal::MeasureTensor(
      {.cast = {.from = type}, .grid = {.elements = count}, .rule = ScaleRule::kMxFloor},
      static_cast<const uint8_t*>(data));
  if (range.largest() < internal::kInfinityBits) return absl::OkStatus();
  return Invalid("it holds ", range.largest() == internal::kInfinityBits ? "an infinity" : "NaN",
                 advice);
}

}  // namespace

StepRunner::StepRunner(const Source& source, const Plan& plan, engine::Converter& converter,
                       std::function<bool(int64_t)> advance)
    : source_(source), converter_(converter), advance_(std::move(advance)) {
  for (const Step& step : plan.steps) {
    converting_.try_emplace(step.input);
    for (const StoredTensor* tensor : step.fused) measuring_.try_emplace(tensor, tensor->type());
  }
}

absl::StatusOr<std::optional<QuantizationError>> StepRunner::Join(const Step& step,
                                                                  const File& shard,
                                                                  PieceBuffers& buffers) {
  Converting& shared = converting_.at(step.input);
  bool last = false;
  if (step.kind == Step::Kind::kCopy) {
    last = shared.pieces.Join(internal::DivideUp(step.input->bytes, kCopyBytes),
                              [&](int64_t index) { return Copy(step, index, shard, buffers); });
  } else {
    const absl::StatusOr<engine::Request> whole = WholeRequest(step, buffers);
    const absl::StatusOr<PieceList> pieces = whole.ok() ? PiecesOf(step) : whole.status();
    if (!pieces.ok()) return pieces.status();
    last = shared.pieces.Join(pieces->size(), [&](int64_t index) {
      return Convert(step, *whole, (*pieces)[index], shard, buffers);
    });
    if (last && whole->scaling.global_scale) {
      float global = 1;
      engine::CopyFromCord(whole->scaling.global_scale->data, &global);
      const float stored = 1 / global;
      NARROWCAST_RETURN_IF_ERROR(
          shard.WriteAt(step.outputs[2].offset, engine::Borrow(&stored, sizeof(stored))));
    }
  }
  NARROWCAST_RETURN_IF_ERROR(shared.pieces.status());
  if (!last) return std::nullopt;
  return shared.totals.Take(true).error;
}

absl::Status StepRunner::Advance(int64_t bytes) const {
  return advance_(bytes) ? absl::OkStatus() : absl::CancelledError();
}

absl::Status StepRunner::Copy(const Step& step, int64_t index, const File& shard,
                              PieceBuffers& buffers) const {
  const int64_t offset = index * kCopyBytes;
  const int64_t size = std::min(kCopyBytes, step.input->bytes - offset);
  const absl::StatusOr<absl::Cord> data = buffers.Read(*step.input, offset, size);
  if (!data.ok()) return data.status();
  NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(step.outputs[0].offset + offset, *data));
  return Advance(size);
}

absl::StatusOr<engine::Request> StepRunner::WholeRequest(const Step& step, PieceBuffers& buffers) {
  if (step.kind == Step::Kind::kDequantize) {
    return engine::Request{.operation = engine::Operation::kDequantize,
                           .input = {.type = step.narrow_type},
                           .to = step.outputs[0].type()};
  }
  engine::Request request{.operation = engine::Operation::kQuantize,
                          .input = {.type = step.input->type()},
                          .to = step.narrow_type,
                          .scaling = {.rule = step.rule, .scale_type = step.scale_type},
                          .report_error = true};
  if (step.fused.empty()) return request;
  const absl::StatusOr<float> global = SharedGlobalScale(step, buffers);
  if (!global.ok()) return global.status();
  request.scaling.global_scale =
      engine::Tensor{DataType::kFloat32, {1}, engine::CopyToCord(&*global, sizeof(float))};
  return request;
}

absl::Status StepRunner::Convert(const Step& step, const engine::Request& whole, const Piece& piece,
                                 const File& shard, PieceBuffers& buffers) {
  absl::StatusOr<absl::Cord> data = ReadPiece(*step.input, whole.input.type, piece, buffers);
  if (!data.ok()) return data.status();
  if (step.kind == Step::Kind::kQuantize) {
    NARROWCAST_RETURN_IF_ERROR(CheckFinite(whole.input.type, data->Flatten().data(),
                                           piece.grid.elements,
                                           "; give --ignore to leave it as it is"));
  }
  engine::Request request = engine::RequestForPiece(whole, piece, *std::move(data));
  if (step.kind == Step::Kind::kDequantize) {
    absl::StatusOr<engine::Tensor> scales = ReadScales(step, piece);
    if (!scales.ok()) return scales.status();
    request.scaling.scale = *std::move(scales);
  }
  const absl::Span<uint8_t> output = buffers.Output(ByteSize(whole.to, piece.grid.elements));
  const absl::StatusOr<engine::Result> result = converter_.ConvertInto(request, output);
  if (!result.ok()) return result.status();

  if (step.kind == Step::Kind::kDequantize) {
    NARROWCAST_RETURN_IF_ERROR(
        CheckFinite(whole.to, output.data(), piece.grid.elements,
                    absl::StrCat(" once it is dequantized to ", Name(whole.to))));
  } else {
    converting_.at(step.input).totals.AddError(piece.first_element, *result->error);
    NARROWCAST_RETURN_IF_ERROR(
        shard.WriteAt(step.outputs[1].offset + ByteSize(step.scale_type, piece.first_block),
                      result->scaling->scale->data));
  }
  NARROWCAST_RETURN_IF_ERROR(
      shard.WriteAt(step.outputs[0].offset + ByteSize(whole.to, piece.first_element),
                    engine::Borrow(output.data(), std::ssize(output))));
  return Advance(ByteSize(whole.input.type, piece.grid.elements));
}

// As the loaders apply them: each divided by the global scale.
absl::StatusOr<engine::Tensor> StepRunner::ReadScales(const Step& step, const Piece& piece) const {
  float global = 1;
  if (step.global_scale != nullptr) {
    const absl::StatusOr<absl::Cord> stored = source_.Read(*step.global_scale, 0, sizeof(global));
    if (!stored.ok()) return stored.status();
    engine::CopyFromCord(*stored, &global);
  }
  const DataType type = step.scale_type;
  const int64_t count = piece.grid.blocks;
  absl::StatusOr<absl::Cord> stored =
      source_.Read(*step.scale, ByteSize(type, piece.first_block), ByteSize(type, count));
  if (!stored.ok()) return stored.status();
  if (type == DataType::kFloat8E8m0fnu && global == 1) {
    return engine::Tensor{type, {count}, *std::move(stored)};
  }
  std::vector<float> scales(count);
  NARROWCAST_RETURN_IF_ERROR(
      cpu::Convert({type, DataType::kFloat32}, stored->Flatten().data(), scales.data(), count)
          .status());
  for (float& scale : scales) {
    scale /= global;
    // Other tools write 0 for a block of zeros. The engine refuses that, and this does the same
    // job.
    if (scale == 0) scale = std::numeric_limits<float>::denorm_min();
  }
  return engine::Tensor{DataType::kFloat32,
                        {count},
                        engine::CopyToCord(scales.data(), ByteSize(DataType::kFloat32, count))};
}

absl::StatusOr<float> StepRunner::SharedGlobalScale(const Step& step, PieceBuffers& buffers) {
  for (const StoredTensor* tensor : step.fused) {
    Measuring& shared = measuring_.at(tensor);
    const absl::StatusOr<BlockGrid> grid = MakeBlockGrid(tensor->shape, {});
    if (!grid.ok()) return grid.status();
    const PieceList pieces(*grid, kPieceElements);
    shared.pieces.Join(pieces.size(), [&](int64_t index) {
      absl::StatusOr<absl::Cord> data = ReadPiece(*tensor, tensor->type(), pieces[index], buffers);
      if (!data.ok()) return data.status();
      shared.measurement.Add(pieces[index],
                             reinterpret_cast<const uint8_t*>(data->Flatten().data()));
      return Advance(0);
    });
  }
  float largest = 0;
  for (const StoredTensor* tensor : step.fused) {
    const Measuring& shared = measuring_.at(tensor);
    NARROWCAST_RETURN_IF_ERROR(shared.pieces.Await());
    // A tensor of zeros has no say among the others.
    const internal::Range range = shared.measurement.tensor_range();
    if (range.largest() != 0) largest = std::max(largest, internal::GlobalScaleOf(range));
  }
  // The checkpoint stores its reciprocal, which must be finite.
  return largest == 0 ? 1 : std::max(largest, std::numeric_limits<float>::min());
}

}  // namespace narrowcast::checkpoint
