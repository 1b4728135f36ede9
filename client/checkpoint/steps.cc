#include "narrowcast/client/checkpoint/steps.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "narrowcast/kernels/block_span.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/wire/byte_count.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::checkpoint {
namespace {

using files::File;
using internal::DivideUp;

// Small enough to stay in a core's cache from the read to the write.
constexpr int64_t kBandElements = int64_t{1} << 19;
constexpr int64_t kCopyBytes = kMiB;

int64_t BlockRows(const Step& step) { return std::max<int64_t>(step.block_shape[0], 1); }

int64_t BandRows(const Step& step) {
  const int64_t fitting = kBandElements / std::max<int64_t>(step.shape[1], 1);
  return std::max<int64_t>(fitting / BlockRows(step), 1) * BlockRows(step);
}

absl::Cord BytesOf(absl::Span<const float> values) {
  return absl::Cord(std::string_view(reinterpret_cast<const char*>(values.data()),
                                     values.size() * sizeof(float)));
}

absl::Cord Borrowed(absl::Span<const uint8_t> bytes) {
  return absl::MakeCordFromExternal({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                                    [] {});
}

// As the loaders apply them: each divided by the global scale.
absl::StatusOr<v1::Tensor> EffectiveScales(DataType type, absl::Cord stored, int64_t count,
                                           float global) {
  if (type == DataType::kFloat8E8m0fnu && global == 1)
    return MakeTensor(type, {count}, std::move(stored));
  std::vector<float> scales(count);
  NARROWCAST_RETURN_IF_ERROR(
      cpu::Convert({type, DataType::kFloat32}, stored.Flatten().data(), scales.data(), count)
          .status());
  for (float& scale : scales) {
    scale /= global;
    // Other tools write 0 for a block of zeros. The service refuses that, and this does the same
    // job.
    if (scale == 0) scale = std::numeric_limits<float>::denorm_min();
  }
  return MakeTensor(DataType::kFloat32, {count}, BytesOf(scales));
}

}  // namespace

// Some whole rows, and the scales that go with them.
struct StepRunner::Band {
  absl::StatusOr<v1::ConvertRequest> Request(const Step& step, DataType from, DataType to,
                                             BandBuffers& buffers) const {
    absl::StatusOr<absl::Cord> data =
        buffers.Read(*step.input, ByteSize(from, first_element), ByteSize(from, elements));
    if (!data.ok()) return data.status();
    v1::ConvertRequest request = CastRequest(MakeTensor(from, shape, *std::move(data)), to);
    request.set_first_index(first_element);
    return request;
  }

  Shape shape;
  int64_t first_element = 0;
  int64_t elements = 0;
  int64_t first_block = 0;
  int64_t blocks = 0;
};

StepRunner::StepRunner(const Source& source, const Plan& plan, Converter convert,
                       std::function<bool(int64_t)> advance)
    : source_(source), convert_(std::move(convert)), advance_(std::move(advance)) {
  for (const Step& step : plan.steps) {
    converting_.try_emplace(step.input);
    for (const StoredTensor* tensor : step.fused) measuring_.try_emplace(tensor);
  }
}

int64_t StepRunner::BandCount(const Step& step) {
  if (step.kind == Step::Kind::kCopy) return DivideUp(step.input->bytes, kCopyBytes);
  return step.shape[1] == 0 ? 0 : DivideUp(step.shape[0], BandRows(step));
}

StepRunner::Band StepRunner::BandOf(const Step& step, int64_t index) {
  const int64_t columns = step.shape[1];
  const int64_t top = index * BandRows(step);
  const int64_t rows = std::min(BandRows(step), step.shape[0] - top);
  const bool one_block_down = step.block_shape[0] < 0;
  const int64_t blocks_across = ScaleShape(step.shape, step.block_shape)[1];
  return {.shape = {rows, columns},
          .first_element = top * columns,
          .elements = rows * columns,
          .first_block = one_block_down ? 0 : top / BlockRows(step) * blocks_across,
          .blocks = (one_block_down ? 1 : DivideUp(rows, BlockRows(step))) * blocks_across};
}

absl::StatusOr<std::optional<QuantizationError>> StepRunner::Join(const Step& step,
                                                                  const File& shard,
                                                                  BandBuffers& buffers) {
  const absl::StatusOr<float> global = SharedGlobalScale(step, buffers);
  if (!global.ok()) return global.status();
  Shared& shared = converting_.at(step.input);
  const int64_t bands = BandCount(step);
  const bool last = shared.parts.Join(std::max<int64_t>(bands, 1), [&](int64_t index) {
    if (bands == 0) return absl::OkStatus();
    if (step.kind == Step::Kind::kCopy) return Copy(step, index, shard, buffers);
    const Band band = BandOf(step, index);
    if (step.kind == Step::Kind::kDequantize) return Dequantize(step, band, shard, buffers);
    const absl::StatusOr<QuantizationError> error = Quantize(step, band, *global, shard, buffers);
    const absl::MutexLock lock(shared.mutex);
    if (error.ok()) shared.errors[index] = *error;
    return error.status();
  });
  NARROWCAST_RETURN_IF_ERROR(shared.parts.status());
  if (!last) return std::nullopt;
  if (!step.fused.empty()) {
    NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(step.outputs[2].offset, BytesOf({1 / *global})));
  }
  QuantizationError total;  // Added in the bands' order, so that it is the same on every run.
  const absl::MutexLock lock(shared.mutex);
  for (const auto& [index, error] : std::exchange(shared.errors, {})) total += error;
  return total;
}

absl::Status StepRunner::Advance(int64_t bytes) const {
  return advance_(bytes) ? absl::OkStatus() : absl::CancelledError();
}

absl::Status StepRunner::Copy(const Step& step, int64_t part, const File& shard,
                              BandBuffers& buffers) const {
  const int64_t offset = part * kCopyBytes;
  const int64_t size = std::min(kCopyBytes, step.input->bytes - offset);
  const absl::StatusOr<absl::Cord> data = buffers.Read(*step.input, offset, size);
  if (!data.ok()) return data.status();
  NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(step.outputs[0].offset + offset, *data));
  return Advance(size);
}

absl::StatusOr<QuantizationError> StepRunner::Quantize(const Step& step, const Band& band,
                                                       float global, const File& shard,
                                                       BandBuffers& buffers) const {
  const DataType from = step.input->type();
  absl::StatusOr<v1::ConvertRequest> request = band.Request(step, from, step.narrow_type, buffers);
  if (!request.ok()) return request.status();
  v1::Scaling& scaling = *request->mutable_quantize();
  scaling.mutable_block_shape()->Assign(step.block_shape.begin(), step.block_shape.end());
  scaling.set_rule(ToProto(step.rule));
  scaling.set_scale_dtype(ToProto(step.scale_type));
  if (!step.fused.empty()) {
    *scaling.mutable_global_scale() = MakeTensor(DataType::kFloat32, {1}, BytesOf({global}));
  }
  request->set_report_error(true);
  const absl::Span<uint8_t> output = buffers.Output(ByteSize(step.narrow_type, band.elements));
  const absl::StatusOr<v1::ConvertResponse> reply = convert_(*request, output);
  if (!reply.ok()) return reply.status();
  // Most targets would turn it into a zero, and hide that the model is broken.
  if (reply->nan_count() > 0)
    return wire::Invalid("it holds NaN; give --ignore to leave it as it is");
  NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(
      step.outputs[0].offset + ByteSize(step.narrow_type, band.first_element), Borrowed(output)));
  NARROWCAST_RETURN_IF_ERROR(
      shard.WriteAt(step.outputs[1].offset + ByteSize(step.scale_type, band.first_block),
                    reply->scaling().scale().data()));
  NARROWCAST_RETURN_IF_ERROR(Advance(ByteSize(from, band.elements)));
  return wire::FromProto(reply->error());
}

absl::Status StepRunner::Dequantize(const Step& step, const Band& band, const File& shard,
                                    BandBuffers& buffers) const {
  float global = 1;
  if (step.global_scale != nullptr) {
    const absl::StatusOr<absl::Cord> stored = source_.Read(*step.global_scale, 0, sizeof(global));
    if (!stored.ok()) return stored.status();
    wire::CopyFromCord(*stored, &global);
  }
  const DataType to = step.outputs[0].type();
  absl::StatusOr<v1::ConvertRequest> request = band.Request(step, step.narrow_type, to, buffers);
  if (!request.ok()) return request.status();
  const absl::StatusOr<absl::Cord> stored =
      source_.Read(*step.scale, ByteSize(step.scale_type, band.first_block),
                   ByteSize(step.scale_type, band.blocks));
  absl::StatusOr<v1::Tensor> scales =
      stored.ok() ? EffectiveScales(step.scale_type, *stored, band.blocks, global)
                  : stored.status();
  if (!scales.ok()) return scales.status();
  v1::Scaling& scaling = *request->mutable_dequantize();
  scaling.mutable_block_shape()->Assign(step.block_shape.begin(), step.block_shape.end());
  *scaling.mutable_scale() = *std::move(scales);
  const absl::Span<uint8_t> output = buffers.Output(ByteSize(to, band.elements));
  NARROWCAST_RETURN_IF_ERROR(convert_(*request, output).status());
  NARROWCAST_RETURN_IF_ERROR(
      shard.WriteAt(step.outputs[0].offset + ByteSize(to, band.first_element), Borrowed(output)));
  return Advance(ByteSize(step.narrow_type, band.elements));
}

absl::StatusOr<float> StepRunner::SharedGlobalScale(const Step& step, BandBuffers& buffers) {
  for (const StoredTensor* tensor : step.fused) {
    Shared& shared = measuring_.at(tensor);
    const DataType type = tensor->type();
    const int64_t elements = ElementCount(tensor->shape).value_or(0);
    shared.parts.Join(DivideUp(elements, kBandElements), [&](int64_t index) {
      const int64_t first = index * kBandElements;
      const int64_t count = std::min(kBandElements, elements - first);
      absl::StatusOr<absl::Cord> data =
          buffers.Read(*tensor, ByteSize(type, first), ByteSize(type, count));
      if (!data.ok()) return data.status();
      const internal::Range range = cpu::internal::MeasureTensor(
          {.cast = {.from = type}, .grid = {.elements = count}, .rule = ScaleRule::kNvfp4},
          reinterpret_cast<const uint8_t*>(data->Flatten().data()));
      const absl::MutexLock lock(shared.mutex);
      shared.range.Merge(range);
      return Advance(0);
    });
  }
  float largest = 0;
  for (const StoredTensor* tensor : step.fused) {
    Shared& shared = measuring_.at(tensor);
    NARROWCAST_RETURN_IF_ERROR(shared.parts.Await());
    const absl::MutexLock lock(shared.mutex);
    // A tensor of zeros has no say among the others.
    if (shared.range.largest() != 0) {
      largest = std::max(largest, internal::GlobalScaleOf(shared.range));
    }
  }
  // The checkpoint stores its reciprocal, which must be finite.
  return largest == 0 ? 1 : std::max(largest, std::numeric_limits<float>::min());
}

}  // namespace narrowcast::checkpoint
