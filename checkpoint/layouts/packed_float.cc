// compressed-tensors' MXFP4 and NVFP4: two elements to a uint8 in NAME_packed, the first in the low
// half, with scales as NAME_scale. NVFP4 also has NAME_global_scale.
#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

class PackedFloat final : public Layout {
  absl::StatusOr<std::optional<Weight>> Read(const Source& source, const StoredTensor& tensor,
                                             DataType to) const override {
    if (!tensor.name.ends_with(".weight_packed") || tensor.type() != DataType::kUint8 ||
        tensor.shape.size() != 2) {
      return std::nullopt;
    }
    const std::string name(absl::StripSuffix(tensor.name, "_packed"));
    Encoding encoding = Encoding::Plain(tensor);
    encoding.type = DataType::kFloat4E2m1fn;
    encoding.columns *= 2;
    NARROWCAST_RETURN_IF_ERROR(AttachScale(source, source.Find(name + "_scale"), encoding));
    if (const StoredTensor* global = source.Find(name + "_global_scale")) {
      if (global->type() != DataType::kFloat32 || global->bytes != sizeof(float)) {
        return Unreadable(*global, "is not one float32");
      }
      encoding.components.push_back({*global, Role::kGlobalScale});
    }
    files::SafetensorsEntry entry = files::MakeEntry(name, to, {encoding.rows, encoding.columns});
    return Weight::Whole(std::move(entry), std::move(encoding));
  }

  Encoding Write(const Weight& weight, const Scheme& scheme) const override {
    Encoding encoding = ScaledEncoding(weight, scheme,
                                       files::MakeEntry(weight.name + "_packed", DataType::kUint8,
                                                        {weight.shape[0], weight.shape[1] / 2}));
    if (scheme.rule == ScaleRule::kNvfp4) {
      encoding.components.push_back(
          {{files::MakeEntry(weight.name + "_global_scale", DataType::kFloat32, {1})},
           Role::kGlobalScale});
    }
    return encoding;
  }

  std::string_view FormatName(const Scheme& scheme) const override {
    return IsMx(scheme.rule) ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized";
  }
};

}  // namespace

const Layout& PackedFloatLayout() {
  static const PackedFloat kLayout;
  return kLayout;
}

}  // namespace narrowcast::checkpoint
