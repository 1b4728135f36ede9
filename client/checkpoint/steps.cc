#include "narrowcast/client/checkpoint/steps.h"

#include <algorithm>
#include <limits>

#include "narrowcast/kernels/block_span.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/wire/byte_count.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::checkpoint {
namespace {

using files::File;

// Small enough to stay in a core's cache from the read to the write.
constexpr int64_t kBandElements = int64_t{1} << 19;

// Some whole rows, and the scales that go with them.
struct Band {
  Shape shape;
  int64_t first_element = 0;
  int64_t elements = 0;
  int64_t first_block = 0;
  int64_t blocks = 0;
};

std::vector<Band> Bands(const Step& step) {
  const int64_t columns = step.shape[1];
  if (columns == 0) return {};
  const bool one_block_down = step.block_shape[0] < 0;
  const int64_t block_rows = one_block_down ? 1 : step.block_shape[0];
  const int64_t band_rows = std::max<int64_t>(kBandElements / columns / block_rows, 1) * block_rows;
  const int64_t blocks_across = ScaleShape(step.shape, step.block_shape)[1];
  std::vector<Band> bands;
  for (int64_t top = 0; top < step.shape[0]; top += band_rows) {
    const int64_t rows = std::min(band_rows, step.shape[0] - top);
    bands.push_back(
        {.shape = {rows, columns},
         .first_element = top * columns,
         .elements = rows * columns,
         .first_block = one_block_down ? 0 : top / block_rows * blocks_across,
         .blocks = (one_block_down ? 1 : internal::DivideUp(rows, block_rows)) * blocks_across});
  }
  return bands;
}

absl::StatusOr<absl::Cord> ReadElements(const Source& source, const StoredTensor& tensor,
                                        DataType type, int64_t first, int64_t count) {
  return source.Read(tensor, ByteSize(type, first), ByteSize(type, count));
}

v1::ConvertRequest BandRequest(const Band& band, DataType from, absl::Cord data, DataType to) {
  v1::ConvertRequest request = CastRequest(MakeTensor(from, band.shape, std::move(data)), to);
  request.set_first_index(band.first_element);
  return request;
}

absl::Cord BytesOf(absl::Span<const float> values) {
  return absl::Cord(std::string_view(reinterpret_cast<const char*>(values.data()),
                                     values.size() * sizeof(float)));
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

absl::StatusOr<QuantizationError> StepRunner::Run(const Step& step, const File& shard) {
  if (step.kind == Step::Kind::kQuantize) return Quantize(step, shard);
  NARROWCAST_RETURN_IF_ERROR(step.kind == Step::Kind::kCopy ? Copy(step, shard)
                                                            : Dequantize(step, shard));
  return QuantizationError{};
}

absl::Status StepRunner::Advance(int64_t bytes) const {
  return advance_(bytes) ? absl::OkStatus() : absl::CancelledError();
}

absl::Status StepRunner::Copy(const Step& step, const File& shard) const {
  for (int64_t offset = 0; offset < step.input->bytes; offset += kMiB) {
    const int64_t size = std::min(kMiB, step.input->bytes - offset);
    const absl::StatusOr<absl::Cord> data = source_.Read(*step.input, offset, size);
    if (!data.ok()) return data.status();
    NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(step.outputs[0].offset + offset, *data));
    NARROWCAST_RETURN_IF_ERROR(Advance(size));
  }
  return absl::OkStatus();
}

absl::StatusOr<QuantizationError> StepRunner::Quantize(const Step& step, const File& shard) {
  v1::Scaling scaling;
  scaling.mutable_block_shape()->Assign(step.block_shape.begin(), step.block_shape.end());
  scaling.set_rule(ToProto(step.rule));
  scaling.set_scale_dtype(ToProto(step.scale_type));
  if (!step.fused.empty()) {
    const absl::StatusOr<float> global = SharedGlobalScale(step);
    if (!global.ok()) return global.status();
    *scaling.mutable_global_scale() = MakeTensor(DataType::kFloat32, {1}, BytesOf({*global}));
    NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(step.outputs[2].offset, BytesOf({1 / *global})));
  }
  const DataType from = step.input->type();
  QuantizationError error;
  for (const Band& band : Bands(step)) {
    absl::StatusOr<absl::Cord> data =
        ReadElements(source_, *step.input, from, band.first_element, band.elements);
    if (!data.ok()) return data.status();
    v1::ConvertRequest request = BandRequest(band, from, *std::move(data), step.narrow_type);
    *request.mutable_quantize() = scaling;
    request.set_report_error(true);
    const absl::StatusOr<v1::ConvertResponse> reply = client_.Convert(request, call_);
    if (!reply.ok()) return reply.status();
    // Most targets would turn it into a zero, and hide that the model is broken.
    if (reply->nan_count() > 0)
      return wire::Invalid("it holds NaN; give --ignore to leave it as it is");
    NARROWCAST_RETURN_IF_ERROR(
        shard.WriteAt(step.outputs[0].offset + ByteSize(step.narrow_type, band.first_element),
                      reply->output().data()));
    NARROWCAST_RETURN_IF_ERROR(
        shard.WriteAt(step.outputs[1].offset + ByteSize(step.scale_type, band.first_block),
                      reply->scaling().scale().data()));
    error += wire::FromProto(reply->error());
    NARROWCAST_RETURN_IF_ERROR(Advance(ByteSize(from, band.elements)));
  }
  return error;
}

absl::Status StepRunner::Dequantize(const Step& step, const File& shard) const {
  float global = 1;
  if (step.global_scale != nullptr) {
    const absl::StatusOr<absl::Cord> stored = source_.Read(*step.global_scale, 0, sizeof(global));
    if (!stored.ok()) return stored.status();
    wire::CopyFromCord(*stored, &global);
  }
  const DataType to = step.outputs[0].type();
  for (const Band& band : Bands(step)) {
    absl::StatusOr<absl::Cord> data =
        ReadElements(source_, *step.input, step.narrow_type, band.first_element, band.elements);
    if (!data.ok()) return data.status();
    const absl::StatusOr<absl::Cord> stored =
        ReadElements(source_, *step.scale, step.scale_type, band.first_block, band.blocks);
    absl::StatusOr<v1::Tensor> scales =
        stored.ok() ? EffectiveScales(step.scale_type, *stored, band.blocks, global)
                    : stored.status();
    if (!scales.ok()) return scales.status();
    v1::ConvertRequest request = BandRequest(band, step.narrow_type, *std::move(data), to);
    request.mutable_dequantize()->mutable_block_shape()->Assign(step.block_shape.begin(),
                                                                step.block_shape.end());
    *request.mutable_dequantize()->mutable_scale() = *std::move(scales);
    const absl::StatusOr<v1::ConvertResponse> reply = client_.Convert(request, call_);
    if (!reply.ok()) return reply.status();
    NARROWCAST_RETURN_IF_ERROR(shard.WriteAt(
        step.outputs[0].offset + ByteSize(to, band.first_element), reply->output().data()));
    NARROWCAST_RETURN_IF_ERROR(Advance(ByteSize(step.narrow_type, band.elements)));
  }
  return absl::OkStatus();
}

absl::StatusOr<float> StepRunner::SharedGlobalScale(const Step& step) {
  float largest = 0;
  for (const StoredTensor* tensor : step.fused) {
    absl::ReleasableMutexLock lock(mutex_);
    const auto known = global_scales_.find(tensor);
    absl::StatusOr<float> own = known == global_scales_.end() ? -1 : known->second;
    lock.Release();
    if (*own < 0) own = OwnGlobalScale(*tensor);
    if (!own.ok()) return own;
    const absl::MutexLock again(mutex_);
    largest = std::max(largest, global_scales_[tensor] = *own);
  }
  // The checkpoint stores its reciprocal, which must be finite.
  return largest == 0 ? 1 : std::max(largest, std::numeric_limits<float>::min());
}

// 0 for a tensor of zeros, so that it has no say among the others.
absl::StatusOr<float> StepRunner::OwnGlobalScale(const StoredTensor& tensor) const {
  const int64_t elements = ElementCount(tensor.shape).value_or(0);
  internal::Range range;
  for (int64_t first = 0; first < elements; first += kBandElements) {
    const int64_t count = std::min(kBandElements, elements - first);
    absl::StatusOr<absl::Cord> data = ReadElements(source_, tensor, tensor.type(), first, count);
    if (!data.ok()) return data.status();
    range.Merge(cpu::internal::MeasureTensor(
        {.cast = {.from = tensor.type()}, .grid = {.elements = count}, .rule = ScaleRule::kNvfp4},
        reinterpret_cast<const uint8_t*>(data->Flatten().data())));
  }
  return range.largest() == 0 ? 0 : internal::GlobalScaleOf(range);
}

}  // namespace narrowcast::checkpoint
