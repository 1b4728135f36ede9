#include "narrowcast/checkpoint/layouts/layout.h"

#include <algorithm>
#include <array>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

using files::At;
using files::Json;

// The blocks that the config names. A scale's shape alone cannot tell them if the last are partial.
std::vector<Shape> CandidateBlocks(const Json& config) {
  std::vector<Shape> blocks;
  const auto add = [&](const Json& value) {
    const Shape block = files::IntegersOf(value).value_or(Shape{});
    if (block.size() == 2 && block[0] > 0 && block[1] > 0) blocks.push_back(block);
  };
  add(At(config, "weight_block_size"));
  for (const Json& group : At(config, "config_groups")) {
    add(At(At(group, "weights"), "block_structure"));
    add(Json::array({1, At(At(group, "weights"), "group_size")}));
  }
  for (const Shape& usual : {Shape{1, -1}, Shape{-1, -1}, Shape{128, 128}}) blocks.push_back(usual);
  return blocks;
}

void SetBlock(const Shape& block, Encoding& encoding) {
  encoding.block_rows = block[0] < 0 ? encoding.matrix_rows : block[0];
  encoding.block_columns = block[1] < 0 ? encoding.columns : block[1];
}

}  // namespace

std::span<const Layout* const> Layouts() {
  static const std::array kLayouts = {&EightBitLayout(), &PackedFloatLayout(),
                                      &PackedIntegerLayout(), &GptOssLayout()};
  return kLayouts;
}

absl::Status Layout::Encode(const Encoding& encoding, int64_t row, std::span<uint8_t> elements,
                            const engine::Scaling& scaling, TensorWriter& writer) const {
  ABSL_RETURN_IF_ERROR(writer.Write(encoding.elements(), row * encoding.row_bytes(),
                                    engine::Borrow(elements.data(), std::ssize(elements))));
  const int64_t first = encoding.ScaleRow(row) * encoding.scale_columns();
  return writer.Write(encoding.scales(), ByteSize(encoding.scale_type, first), scaling.scale->data);
}

absl::StatusOr<BlockScales> Layout::Decode(const Encoding& encoding, const Window& window,
                                           std::span<uint8_t> elements,
                                           TensorReader& reader) const {
  ABSL_RETURN_IF_ERROR(encoding.Read(window, reader, elements));
  const DataType type = encoding.scale_type;
  const int64_t stride = encoding.scale_columns();
  const int64_t first = encoding.ScaleRow(window.row) * stride;
  const int64_t count = (encoding.ScaleRow(window.row + window.rows - 1) + 1) * stride - first;
  std::vector<uint8_t> codes(ByteSize(type, count));
  ABSL_RETURN_IF_ERROR(reader.Read(encoding.scales(), ByteSize(type, first), codes));
  BlockScales blocks{std::vector<float>(count)};
  ABSL_RETURN_IF_ERROR(
      cpu::Convert({type, DataType::kFloat32}, codes.data(), blocks.scales.data(), count).status());
  return blocks;
}

Encoding Layout::ScaledEncoding(const Weight& weight, const Scheme& scheme,
                                TensorInfo elements) const {
  const bool mx = IsMx(scheme.rule);
  Encoding encoding{.layout = this,
                    .type = scheme.dtype,
                    .rows = weight.shape[0],
                    .columns = weight.shape[1],
                    .matrix_rows = weight.shape[0],
                    .scale_type = scheme.rule == ScaleRule::kNvfp4 ? DataType::kFloat8E4m3fn
                                  : mx                             ? DataType::kFloat8E8m0fnu
                                                                   : weight.type};
  SetBlock(scheme.BlockShape(2), encoding);
  encoding.tensors = {
      std::move(elements),
      TensorInfo::Of(weight.name + "_scale", mx ? DataType::kUint8 : encoding.scale_type,
                     ScaleShape(weight.shape, scheme.BlockShape(2)))};
  return encoding;
}

absl::Status Layout::AttachScale(const Source& source, const TensorInfo* scale,
                                 Encoding& encoding) const {
  const TensorInfo& elements = encoding.elements();
  if (scale == nullptr) {
    return Unreadable(elements, "is quantized, but has no scale under a known name");
  }
  if (elements.bytes == 0) return Unreadable(elements, "is quantized, but empty");
  const DataType type = scale->type == DataType::kUint8 ? DataType::kFloat8E8m0fnu : scale->type;
  if (!IsValid(type) || !FormatOf(type).is_float() || FormatOf(type).bits < 8) {
    return Unreadable(elements, "has scales of an unexpected type");
  }
  const Shape matrix = {encoding.matrix_rows, encoding.columns};
  const int64_t matrices = encoding.rows / encoding.matrix_rows;
  const std::vector<Shape> blocks = CandidateBlocks(At(source.config, kQuantizationConfig));
  const auto block = std::ranges::find_if(blocks, [&](const Shape& candidate) {
    Shape wanted = ScaleShape(matrix, candidate);
    // Scales of whole rows may lack their last dimension.
    if (scale->shape.size() < elements.shape.size()) {
      return wanted[1] == 1 && ElementCount(scale->shape).value_or(-1) == matrices * wanted[0];
    }
    if (elements.shape.size() > 2) wanted.insert(wanted.begin(), matrices);
    return scale->shape == wanted;
  });
  if (block == blocks.end()) {
    return Unreadable(
        elements, absl::StrCat("has shape ", ShapeToString(matrix), ", but scales of shape ",
                               ShapeToString(scale->shape), " that fit no block in the config"));
  }
  SetBlock(*block, encoding);
  encoding.scale_type = type;
  encoding.layout = this;
  encoding.tensors.push_back(*scale);
  return absl::OkStatus();
}

absl::Status Unreadable(const TensorInfo& tensor, std::string_view what) {
  return absl::UnimplementedError(absl::StrCat("tensor ", files::Quoted(tensor.name), " ", what));
}

}  // namespace narrowcast::checkpoint
