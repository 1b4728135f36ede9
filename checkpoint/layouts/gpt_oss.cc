// The MXFP4 experts of gpt-oss. A stack [E, K, N] is stored with each expert transposed, as uint8
// NAME_blocks [E, N, K / 32, 16] and NAME_scales [E, N, K / 32].
#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/layouts/layout.h"

namespace narrowcast::checkpoint {
namespace {

constexpr int64_t kMxBlock = 32;

// `scales` is [E, N, K / 32].
Encoding BlocksEncoding(const TensorInfo& blocks, const TensorInfo& scales) {
  return {.layout = &GptOssLayout(),
          .tensors = {blocks, scales},
          .type = DataType::kFloat4E2m1fn,
          .rows = scales.shape[0] * scales.shape[1],
          .columns = scales.shape[2] * kMxBlock,
          .matrix_rows = scales.shape[1],
          .block_columns = kMxBlock,
          .scale_type = DataType::kFloat8E8m0fnu};
}

Shape BlocksShape(const Shape& scales) { return {scales[0], scales[1], scales[2], kMxBlock / 2}; }

class GptOss final : public Layout {
 public:
  using Layout::Layout;

  // The selection gives it to that architecture alone.
  bool Takes(const Scheme& /*scheme*/, bool /*weights_only*/) const override { return false; }

  std::string_view FormatName(const Scheme& /*scheme*/) const override { return "mxfp4"; }

  // `weight` is [E, N, K]: the plan has transposed it.
  Encoding Describe(const Weight& weight, const Scheme& /*scheme*/) const override {
    const Shape scales = {weight.shape[0], weight.shape[1], weight.shape[2] / kMxBlock};
    return BlocksEncoding(
        TensorInfo::Of(weight.name + "_blocks", DataType::kUint8, BlocksShape(scales)),
        TensorInfo::Of(weight.name + "_scales", DataType::kUint8, scales));
  }

  absl::StatusOr<std::optional<Weight>> Recognize(const Source& source, const TensorInfo& tensor,
                                                  DataType to) const override {
    if (!tensor.name.ends_with("_blocks") || tensor.type != DataType::kUint8) return std::nullopt;
    const std::string name(absl::StripSuffix(tensor.name, "_blocks"));
    const TensorInfo* const scales = source.Find(name + "_scales");
    if (scales == nullptr || scales->type != DataType::kUint8 || scales->shape.size() != 3 ||
        tensor.shape != BlocksShape(scales->shape) || tensor.bytes == 0) {
      return Unreadable(tensor, "is not blocks of 32 elements, with a uint8 scale for each");
    }
    const auto encoding = std::make_shared<const Encoding>(BlocksEncoding(tensor, *scales));
    const int64_t inputs = encoding->columns;
    const int64_t outputs = encoding->matrix_rows;
    Weight weight{TensorInfo::Of(name, to, {scales->shape[0], inputs, outputs}), tensor.name};
    for (int64_t expert = 0; expert < weight.shape[0]; ++expert) {
      weight.parts.push_back(
          {{encoding, {expert * outputs, outputs, 0, inputs}, true}, expert * inputs});
    }
    return weight;
  }
};

}  // namespace

const Layout& GptOssLayout() {
  static const GptOss kLayout(Layout::Traits{.packed = true, .config = Layout::Config::kGptOss});
  return kLayout;
}

}  // namespace narrowcast::checkpoint
