#include "narrowcast/wire/conversion.h"

#include <algorithm>
#include <utility>

#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/resolve.h"
#include "narrowcast/kernels/resolve_scaled.h"
#include "narrowcast/wire/status.h"
#include "narrowcast/wire/tensors.h"

namespace narrowcast::wire {
namespace {

absl::Status Unknown(std::string_view field, int value) {
  return Invalid(field, " is ", value, ", which is unknown");
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Accepts `wanted` as it is, flattened, or with dimensions of 1 added or left out.
absl::StatusOr<DataType> ReadPerBlock(const v1::Tensor& tensor, std::string_view field,
                                      const Shape& wanted) {
  if (tensor.has_region()) return Invalid(field, " must be given as data, not in a region");
  const absl::StatusOr<TensorLayout> layout = ReadLayout(tensor, field);
  if (!layout.ok()) return layout.status();
  if (layout->elements == ElementCount(wanted).value_or(-1) &&
      (layout->shape.size() == 1 || WithoutOnes(layout->shape) == WithoutOnes(wanted))) {
    return layout->type;
  }
  return Invalid(field, " has shape ", ShapeToString(layout->shape), ", but needs ",
                 ShapeToString(wanted));
}

absl::Status CheckFloat32(const v1::Tensor& tensor, std::string_view field, const Shape& wanted) {
  const absl::StatusOr<DataType> type = ReadPerBlock(tensor, field, wanted);
  if (!type.ok() || *type == DataType::kFloat32) return type.status();
  return Invalid(field, " is ", Name(*type), ", but must be float32");
}

absl::Status ReadGivenScales(const v1::Scaling& scaling, Conversion& conversion) {
  if (scaling.has_range()) return Invalid("range has no use beside a given scale; give one");
  const absl::StatusOr<DataType> type =
      ReadPerBlock(scaling.scale(), "scale", conversion.scale_shape);
  if (!type.ok()) return type.status();
  DataType& scale_type = conversion.scaled.scale_type;
  if (scale_type != DataType{} && scale_type != *type) {
    return Invalid("scale_dtype is ", Name(scale_type), ", but the given scale is ", Name(*type));
  }
  scale_type = *type;
  conversion.has_global_scale = scaling.has_global_scale();
  conversion.has_zero_points = scaling.has_zero_point();
  if (!scaling.has_zero_point()) return absl::OkStatus();

  const absl::StatusOr<DataType> zero_type =
      ReadPerBlock(scaling.zero_point(), "zero_point", conversion.scale_shape);
  if (!zero_type.ok()) return zero_type.status();
  if (FormatOf(*zero_type).is_integer() || *zero_type == conversion.narrow_type()) {
    return absl::OkStatus();
  }
  return Invalid("zero_point is ", Name(*zero_type), ", but must be an integer");
}

absl::Status ReadRule(const v1::Scaling& scaling, Conversion& conversion) {
  if (conversion.kind == Conversion::Kind::kDequantize) {
    return Invalid("scale is missing; send the scaling of the quantize's response");
  }
  const auto rule = static_cast<ScaleRule>(scaling.rule());
  if (rule == ScaleRule::kGiven) return Invalid("scale and rule are both missing; give one");
  if (scaling.has_zero_point()) return Invalid("zero_point needs a given scale beside it");
  if (scaling.has_global_scale() && rule != ScaleRule::kNvfp4) {
    return Invalid("global_scale has no use under rule ", Name(rule));
  }
  conversion.scaled.rule = rule;
  conversion.scaled.global_scale_given = scaling.has_global_scale();
  conversion.has_global_scale = rule == ScaleRule::kNvfp4;
  conversion.has_zero_points = rule == ScaleRule::kMinmax;
  conversion.has_ranges = scaling.has_range();
  if (!scaling.has_range()) return absl::OkStatus();
  Shape pairs = conversion.scale_shape;
  pairs.push_back(2);
  return CheckFloat32(scaling.range(), "range", pairs);
}

absl::Status ReadScaling(const v1::Scaling& scaling, Conversion& conversion) {
  if (!v1::ScaleRule_IsValid(scaling.rule())) return Unknown("rule", scaling.rule());
  if (!v1::DataType_IsValid(scaling.scale_dtype())) {
    return Unknown("scale_dtype", scaling.scale_dtype());
  }
  const absl::StatusOr<BlockGrid> grid = MakeBlockGrid(conversion.shape, scaling.block_shape());
  if (!grid.ok()) return grid.status();
  conversion.scaled.grid = *grid;
  conversion.scaled.scale_type = static_cast<DataType>(scaling.scale_dtype());
  conversion.scale_shape = ScaleShape(conversion.shape, scaling.block_shape());
  if (scaling.has_global_scale()) {
    NARROWCAST_RETURN_IF_ERROR(CheckFloat32(scaling.global_scale(), "global_scale", {1}));
  }
  return scaling.has_scale() ? ReadGivenScales(scaling, conversion) : ReadRule(scaling, conversion);
}

absl::Status ReadOperation(const v1::ConvertRequest& request, Conversion& conversion) {
  if (request.report_error() && !request.has_quantize()) {
    return Invalid("report_error is for a quantize only");
  }
  if (request.scaling_case() == v1::ConvertRequest::SCALING_NOT_SET) {
    const absl::StatusOr<Cast> cast = Resolve(conversion.cast());
    if (cast.ok()) conversion.scaled.cast = *cast;
    return cast.status();
  }
  const bool quantize = request.has_quantize();
  conversion.kind = quantize ? Conversion::Kind::kQuantize : Conversion::Kind::kDequantize;
  NARROWCAST_RETURN_IF_ERROR(Prefixed(ReadScaling(ScalingOf(request), conversion),
                                      quantize ? "quantize." : "dequantize."));
  const absl::StatusOr<ScaledCast> scaled =
      (quantize ? ResolveQuantize : ResolveDequantize)(conversion.scaled);
  if (scaled.ok()) conversion.scaled = *scaled;
  return scaled.status();
}

}  // namespace

int64_t Conversion::returned_scale_bytes() const {
  if (kind != Kind::kQuantize) return 0;
  return ByteSize(scaled.scale_type, scaled.grid.blocks) +
         (has_zero_points ? ByteSize(cast().to, scaled.grid.blocks) : 0);
}

absl::StatusOr<Conversion> Describe(const v1::ConvertRequest& request) {
  constexpr int64_t kMaxFirstIndex = int64_t{1} << 62;
  if (!request.has_input()) return Invalid("input is missing");
  absl::StatusOr<TensorLayout> input = ReadLayout(request.input(), "input");
  if (!input.ok()) return input.status();
  const absl::StatusOr<DataType> to = ReadDataType(request.output_dtype(), "output_dtype");
  if (!to.ok()) return to.status();
  if (!v1::Rounding_IsValid(request.rounding())) return Unknown("rounding", request.rounding());
  if (!v1::Overflow_IsValid(request.overflow())) return Unknown("overflow", request.overflow());
  if (request.first_index() < 0 || request.first_index() > kMaxFirstIndex) {
    return Invalid("first_index is ", request.first_index(), ", but must be from 0 to 2^62");
  }
  Conversion conversion{
      .scaled = {.cast = {input->type, *to, static_cast<Rounding>(request.rounding()),
                          static_cast<Overflow>(request.overflow())},
                 .grid = {.extent = {input->elements}, .elements = input->elements}},
      .shape = std::move(input->shape)};
  NARROWCAST_RETURN_IF_ERROR(ReadOperation(request, conversion));
  return conversion;
}

}  // namespace narrowcast::wire
