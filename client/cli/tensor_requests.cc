#include "narrowcast/client/cli/tensor_requests.h"

#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::cli {

using wire::Invalid;

absl::StatusOr<RequestMaker> RequestMaker::Parse(const TensorArguments& arguments) {
  if (arguments.dry_run || !arguments.ignore.empty() || !arguments.include.empty()) {
    return Invalid(
        "--dry-run, --ignore and --include are for a checkpoint folder; for a file, use --tensor");
  }
  RequestMaker maker;
  maker.verb_ = arguments.verb;
  NARROWCAST_RETURN_IF_ERROR(ParseOption("--to", arguments.to, ParseDataType, maker.cast_.to));
  NARROWCAST_RETURN_IF_ERROR(
      ParseOption("--rounding", arguments.rounding, ParseRounding, maker.cast_.rounding));
  NARROWCAST_RETURN_IF_ERROR(
      ParseOption("--overflow", arguments.overflow, ParseOverflow, maker.cast_.overflow));
  NARROWCAST_RETURN_IF_ERROR(maker.ParseScaling(arguments));
  if (arguments.verb == Verb::kQuantize) NARROWCAST_RETURN_IF_ERROR(maker.CheckQuantize());
  return maker;
}

absl::Status RequestMaker::ParseScaling(const TensorArguments& arguments) {
  ScaleRule rule{};
  DataType scale_type{};
  NARROWCAST_RETURN_IF_ERROR(ParseOption("--scheme", arguments.scheme, FindScheme, scheme_));
  NARROWCAST_RETURN_IF_ERROR(ParseOption("--block", arguments.block, ParseShape, block_shape_));
  NARROWCAST_RETURN_IF_ERROR(ParseOption("--rule", arguments.rule, ParseScaleRule, rule));
  NARROWCAST_RETURN_IF_ERROR(
      ParseOption("--scale-dtype", arguments.scale_dtype, ParseDataType, scale_type));
  scaling_.set_rule(ToProto(rule));
  scaling_.set_scale_dtype(ToProto(scale_type));

  const auto read = [&](std::string_view option, const std::string& text, DataType type,
                        v1::Tensor* (v1::Scaling::*field)()) {
    if (text.empty()) return absl::OkStatus();
    absl::StatusOr<v1::Tensor> tensor = ReadOptionTensor(option, text, type);
    if (tensor.ok()) *(scaling_.*field)() = *tensor;
    return tensor.status();
  };
  using enum DataType;
  absl::Status status =
      read("--scale", arguments.scale, scale_type == DataType{} ? kFloat32 : scale_type,
           &v1::Scaling::mutable_scale);
  status.Update(
      read("--zero-point", arguments.zero_point, kInt32, &v1::Scaling::mutable_zero_point));
  status.Update(
      read("--global-scale", arguments.global_scale, kFloat32, &v1::Scaling::mutable_global_scale));
  status.Update(read("--range", arguments.range, kFloat32, &v1::Scaling::mutable_range));
  return status;
}

// What the scheme says holds unless an option says otherwise.
absl::Status RequestMaker::CheckQuantize() {
  if (scheme_ && cast_.to == DataType{}) cast_.to = scheme_->dtype;
  if (scheme_ && scaling_.rule() == v1::SCALE_RULE_UNSPECIFIED)
    scaling_.set_rule(ToProto(scheme_->rule));
  if (cast_.to == DataType{} ||
      (scaling_.rule() == v1::SCALE_RULE_UNSPECIFIED && !scaling_.has_scale())) {
    return Invalid("give --scheme, or else --to with --rule or --scale");
  }
  return absl::OkStatus();
}

bool RequestMaker::Suits(const files::NamedTensor& tensor) const {
  if (verb_ == Verb::kDequantize) return tensor.scaling.has_value();
  if (tensor.scaling || !IsValid(tensor.type)) return false;
  return verb_ == Verb::kQuantize ? IsWideFloat(tensor.type) : FormatOf(tensor.type).is_float();
}

absl::StatusOr<v1::ConvertRequest> RequestMaker::For(const files::NamedTensor& tensor) const {
  if (!IsValid(tensor.type)) return Invalid("its type is not one that can be converted");
  if (tensor.scaling && verb_ != Verb::kDequantize)
    return Invalid("it is quantized; dequantize it first");
  const Shape shape = tensor.shape.empty() ? Shape{1} : tensor.shape;
  const DataType original = tensor.scaling ? tensor.source_type : DataType::kFloat32;
  v1::ConvertRequest request =
      CastRequest(MakeTensor(tensor.type, shape, tensor.data),
                  cast_.to == DataType{} ? original : cast_.to, cast_.rounding, cast_.overflow);
  if (verb_ == Verb::kConvert) return request;

  v1::Scaling scaling = scaling_;
  const Shape block_shape =
      block_shape_.value_or(scheme_ ? scheme_->BlockShape(shape.size()) : Shape{});
  scaling.mutable_block_shape()->Assign(block_shape.begin(), block_shape.end());
  if (verb_ == Verb::kQuantize) {
    *request.mutable_quantize() = std::move(scaling);
    request.set_report_error(true);
    return request;
  }
  if (tensor.scaling.has_value() == scaling.has_scale()) {
    return Invalid(scaling.has_scale() ? "it has scales of its own, so give no --scale"
                                       : "it has no scales; give --scale");
  }
  *request.mutable_dequantize() = tensor.scaling.value_or(scaling);
  return request;
}

}  // namespace narrowcast::cli
