// FP8 or INT8 elements under the weight's own name, with scales as NAME_scale. DeepSeek's layout
// calls the same scales NAME_scale_inv. A stack of experts has a stack of scales.
#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

class EightBit final : public Layout {
 public:
  using Layout::Layout;

  // vLLM takes integers with float activations only if they are packed.
  bool Takes(const Scheme& scheme, bool weights_only) const override {
    const Format& format = FormatOf(scheme.dtype);
    return format.bits == 8 && !(format.is_integer() && weights_only);
  }

  std::string_view FormatName(const Scheme& scheme) const override {
    if (IsMx(scheme.rule)) return "mxfp8-quantized";
    return FormatOf(scheme.dtype).is_integer() ? "int-quantized" : "float-quantized";
  }

  Encoding Describe(const Weight& weight, const Scheme& scheme) const override {
    return ScaledEncoding(weight, scheme, TensorInfo::Of(weight.name, scheme.dtype, weight.shape));
  }

  absl::StatusOr<std::optional<Weight>> Recognize(const Source& source, const TensorInfo& tensor,
                                                  DataType to) const override {
    const DataType type = tensor.type;
    const bool narrow = type == DataType::kInt8 || (IsValid(type) && FormatOf(type).bits == 8 &&
                                                    FormatOf(type).kind == FormatKind::kFloat);
    const size_t rank = tensor.shape.size();
    const TensorInfo* scale = source.Find(tensor.name + "_scale");
    if (scale == nullptr) scale = source.Find(tensor.name + "_scale_inv");
    if (!narrow || rank < 2 || rank > 3 || scale == nullptr) return std::nullopt;
    Encoding encoding = Encoding::Plain(tensor);
    encoding.matrix_rows = tensor.shape[rank - 2];
    ABSL_RETURN_IF_ERROR(AttachScale(source, scale, encoding));
    return Weight::Whole(TensorInfo::Of(tensor.name, to, tensor.shape), std::move(encoding));
  }
};

}  // namespace

const Layout& EightBitLayout() {
  static const EightBit kLayout(Layout::Traits{});
  return kLayout;
}

}  // namespace narrowcast::checkpoint
