// compressed-tensors' MXFP4 and NVFP4: two elements to a uint8 in NAME_packed, the first in the low
// half, with scales as NAME_scale. NVFP4 also has NAME_global_scale, which divides every scale: it
// is the reciprocal of the engine's.
#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

constexpr size_t kGlobalScale = 2;  // Its place among the tensors.

class PackedFloat final : public Layout {
 public:
  using Layout::Layout;

  bool Takes(const Scheme& scheme, bool /*weights_only*/) const override {
    return scheme.dtype == DataType::kFloat4E2m1fn;
  }

  std::string_view FormatName(const Scheme& scheme) const override {
    return IsMx(scheme.rule) ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized";
  }

  Encoding Describe(const Weight& weight, const Scheme& scheme) const override {
    const Shape pairs = {weight.shape[0], weight.shape[1] / 2};
    Encoding encoding = ScaledEncoding(
        weight, scheme, TensorInfo::Of(weight.name + "_packed", DataType::kUint8, pairs));
    if (scheme.rule == ScaleRule::kNvfp4) {
      encoding.tensors.push_back(
          TensorInfo::Of(weight.name + "_global_scale", DataType::kFloat32, {1}));
    }
    return encoding;
  }

  absl::StatusOr<std::optional<Weight>> Recognize(const Source& source, const TensorInfo& tensor,
                                                  DataType to) const override {
    if (!tensor.name.ends_with(".weight_packed") || tensor.type != DataType::kUint8 ||
        tensor.shape.size() != 2) {
      return std::nullopt;
    }
    const std::string name(absl::StripSuffix(tensor.name, "_packed"));
    Encoding encoding = Encoding::Plain(tensor);
    encoding.type = DataType::kFloat4E2m1fn;
    encoding.columns *= 2;
    ABSL_RETURN_IF_ERROR(AttachScale(source, source.Find(name + "_scale"), encoding));
    if (const TensorInfo* global = source.Find(name + "_global_scale")) {
      if (global->type != DataType::kFloat32 || global->bytes != sizeof(float)) {
        return Unreadable(*global, "is not one float32");
      }
      encoding.tensors.push_back(*global);
    }
    TensorInfo info = TensorInfo::Of(name, to, {encoding.rows, encoding.columns});
    return Weight::Whole(std::move(info), std::move(encoding));
  }

  absl::Status Encode(const Encoding& encoding, int64_t row, std::span<uint8_t> elements,
                      const engine::Scaling& scaling, TensorWriter& writer) const override {
    ABSL_RETURN_IF_ERROR(Layout::Encode(encoding, row, elements, scaling, writer));
    if (row > 0 || encoding.tensors.size() <= kGlobalScale) return absl::OkStatus();
    float global = 0;
    engine::CopyFromCord(scaling.global_scale->data, &global);
    const float divisor = 1 / global;
    return writer.Write(encoding.tensors[kGlobalScale], 0,
                        engine::Borrow(&divisor, sizeof(divisor)));
  }

  absl::StatusOr<BlockScales> Decode(const Encoding& encoding, const Window& window,
                                     std::span<uint8_t> elements,
                                     TensorReader& reader) const override {
    ABSL_ASSIGN_OR_RETURN(BlockScales blocks, Layout::Decode(encoding, window, elements, reader));
    if (encoding.tensors.size() <= kGlobalScale) return blocks;
    float divisor = 0;
    ABSL_RETURN_IF_ERROR(
        reader.Read(encoding.tensors[kGlobalScale], 0, BytesOf<float>({&divisor, 1})));
    for (float& scale : blocks.scales) scale /= divisor;
    return blocks;
  }
};

}  // namespace

const Layout& PackedFloatLayout() {
  using enum Layout::Content;
  static const PackedFloat kLayout(
      Layout::Traits{.packed = true, .contents = {kElements, kScales, kInverseGlobalScale}});
  return kLayout;
}

}  // namespace narrowcast::checkpoint
