// compressed-tensors' pack-quantized: integers in offset binary, packed into the int32 of
// NAME_packed from the lowest bits up, with NAME_scale, NAME_shape and perhaps NAME_zero_point.
#include <array>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

int64_t WordsFor(DataType type, int64_t elements) {
  return internal::DivideUp(elements, int64_t{32} / FormatOf(type).bits);
}

Shape ZeroPointShape(const Encoding& encoding) {
  return {WordsFor(encoding.type, encoding.rows), encoding.scale_columns()};
}

// The one width in the config that makes rows of this many words. Unset if there is no such one.
DataType ElementType(const Source& source, int64_t columns, int64_t words) {
  std::set<int64_t> widths;
  for (const files::Json& group :
       files::At(files::At(source.config, kQuantizationConfig), "config_groups")) {
    const files::Json& bits = files::At(files::At(group, "weights"), "num_bits");
    if (!bits.is_number_unsigned() || bits > 8) continue;
    if (internal::DivideUp(columns * bits.get<int64_t>(), int64_t{32}) == words) {
      widths.insert(bits.get<int64_t>());
    }
  }
  for (const DataType type : {DataType::kInt2, DataType::kInt4, DataType::kInt8}) {
    const int64_t bits = FormatOf(type).bits;
    if (widths == std::set{bits} && columns * bits % 8 == 0) return type;
  }
  return {};
}

class PackedInteger final : public Layout {
  absl::StatusOr<std::optional<Weight>> Read(const Source& source, const StoredTensor& tensor,
                                             DataType to) const override {
    if (!tensor.name.ends_with(".weight_packed") || tensor.type() != DataType::kInt32 ||
        tensor.shape.size() != 2) {
      return std::nullopt;
    }
    const std::string name(absl::StripSuffix(tensor.name, "_packed"));
    const StoredTensor* const stated = source.Find(name + "_shape");
    if (stated == nullptr || stated->shape != Shape{2} ||
        (stated->type() != DataType::kInt64 && stated->type() != DataType::kInt32)) {
      return Unreadable(tensor, "has no weight_shape of two integers");
    }
    ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, source.Read(*stated, 0, stated->bytes));
    Shape shape(2);
    for (const int64_t i : {0, 1}) {
      engine::CopyFromCord(bytes.Subcord(i * stated->bytes / 2, stated->bytes / 2), &shape[i]);
    }
    if (shape[0] != tensor.shape[0] || shape[1] <= 0 || shape[1] / 32 > tensor.shape[1]) {
      return Unreadable(tensor, "does not fit its weight_shape, " + ShapeToString(shape));
    }
    Encoding encoding = Encoding::Plain(tensor);
    encoding.type = ElementType(source, shape[1], tensor.shape[1]);
    if (!IsValid(encoding.type)) {
      return Unreadable(tensor, "is not whole bytes of 2, 4 or 8-bit integers");
    }
    encoding.columns = shape[1];
    encoding.offset_binary = true;
    NARROWCAST_RETURN_IF_ERROR(AttachScale(source, source.Find(name + "_scale"), encoding));
    encoding.components.push_back({*stated, Role::kShape});
    if (const StoredTensor* zero = source.Find(name + "_zero_point")) {
      if (zero->type() != DataType::kInt32 || zero->shape != ZeroPointShape(encoding) ||
          encoding.block_rows != 1) {
        return Unreadable(*zero, "is not packed as the zero points of its weight would be");
      }
      encoding.components.push_back({*zero, Role::kZeroPoint});
    }
    return Weight::Whole(files::MakeEntry(name, to, shape), std::move(encoding));
  }

  Encoding Write(const Weight& weight, const Scheme& scheme) const override {
    Encoding encoding = ScaledEncoding(
        weight, scheme,
        files::MakeEntry(weight.name + "_packed", DataType::kInt32,
                         {weight.shape[0], WordsFor(scheme.dtype, weight.shape[1])}));
    encoding.offset_binary = true;
    encoding.components.push_back(
        {{files::MakeEntry(weight.name + "_shape", DataType::kInt64, {2})}, Role::kShape});
    if (scheme.rule == ScaleRule::kMinmax) {
      encoding.components.push_back({{files::MakeEntry(weight.name + "_zero_point",
                                                       DataType::kInt32, ZeroPointShape(encoding))},
                                     Role::kZeroPoint});
    }
    return encoding;
  }

  std::string_view FormatName(const Scheme& /*scheme*/) const override { return "pack-quantized"; }
};

}  // namespace

const Layout& PackedIntegerLayout() {
  static const PackedInteger kLayout;
  return kLayout;
}

}  // namespace narrowcast::checkpoint
