#include "narrowcast/client/cli/tensor_requests.h"

#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cli {
namespace {

absl::StatusOr<uint64_t> ParseSeed(std::string_view text) {
  if (uint64_t seed = 0; absl::SimpleAtoi(text, &seed)) return seed;
  return Invalid(files::Quoted(text), " is not a whole number from 0 to 2^64 - 1");
}

}  // namespace

absl::StatusOr<RequestMaker> RequestMaker::Parse(const TensorArguments& arguments) {
  if (arguments.dry_run || !arguments.ignore.empty() || !arguments.include.empty()) {
    return Invalid(
        "--dry-run, --ignore and --include are for a checkpoint folder; for a file, use --tensor");
  }
  if (arguments.weights_only || arguments.untested || !arguments.loaders.empty() ||
      !arguments.dtype.empty() || arguments.schemes.size() > 1) {
    return Invalid(
        "--dtype, --for, --untested, --weights-only and a second --scheme are for a checkpoint "
        "folder");
  }
  RequestMaker maker;
  engine::Request& request = maker.request_;
  request.operation = arguments.operation;
  request.modes = arguments.modes.value_or(Modes{});
  request.report_error = arguments.operation == Operation::kQuantize;
  ABSL_RETURN_IF_ERROR(ParseOption("--to", arguments.to, ParseDataType, request.to));
  ABSL_RETURN_IF_ERROR(ParseOption("--seed", arguments.seed, ParseSeed, request.seed));
  const bool stochastic = request.modes.rounding == Rounding::kStochastic;
  if (request.seed && !stochastic) return Invalid("--seed is for --rounding stochastic");
  if (stochastic && !request.seed) request.seed = engine::DrawSeed();
  ABSL_RETURN_IF_ERROR(maker.ParseScaling(arguments));
  if (arguments.operation == Operation::kQuantize) ABSL_RETURN_IF_ERROR(maker.CheckQuantize());
  ABSL_RETURN_IF_ERROR(maker.TryOnZeros());
  return maker;
}

absl::Status RequestMaker::ParseScaling(const TensorArguments& arguments) {
  engine::Scaling& scaling = request_.scaling;
  for (const std::string& name : arguments.schemes) {
    ABSL_RETURN_IF_ERROR(ParseOption("--scheme", name, FindScheme, scheme_));
  }
  ABSL_RETURN_IF_ERROR(ParseOption("--block", arguments.block, ParseShape, block_shape_));
  ABSL_RETURN_IF_ERROR(ParseOption("--rule", arguments.rule, ParseScaleRule, scaling.rule));
  ABSL_RETURN_IF_ERROR(
      ParseOption("--scale-dtype", arguments.scale_dtype, ParseDataType, scaling.scale_type));

  absl::Status status;
  const auto read = [&](std::string_view option, const std::string& text, DataType type,
                        std::optional<engine::Tensor>& field) {
    if (text.empty()) return;
    const absl::StatusOr<engine::Tensor> tensor = ReadOptionTensor(option, text, type);
    status.Update(tensor.status());
    if (tensor.ok()) field = *tensor;
  };
  using enum DataType;
  read("--scale", arguments.scale, scaling.scale_type == DataType{} ? kFloat32 : scaling.scale_type,
       scaling.scale);
  read("--zero-point", arguments.zero_point, kInt32, scaling.zero_point);
  read("--global-scale", arguments.global_scale, kFloat32, scaling.global_scale);
  read("--range", arguments.range, kFloat32, scaling.range);
  read("--calibration", arguments.calibration, kFloat32, scaling.importance);
  scaling.search = arguments.search;
  return status;
}

// What the scheme says holds unless an option says otherwise.
absl::Status RequestMaker::CheckQuantize() {
  engine::Scaling& scaling = request_.scaling;
  if (scaling.scale && scaling.rule != ScaleRule::kGiven) {
    return Invalid("--rule has no use beside --scale; give one");
  }
  if (scheme_ && request_.to == DataType{}) request_.to = scheme_->dtype;
  if (scheme_ && scaling.rule == ScaleRule::kGiven) scaling.rule = scheme_->rule;
  if (request_.to == DataType{} || (scaling.rule == ScaleRule::kGiven && !scaling.scale)) {
    return Invalid("give --scheme, or else --to with --rule or --scale");
  }
  return absl::OkStatus();
}

// The engine knows which options go together. Asking it about a stand-in for the input tells their
// faults from the input's, before that is read.
absl::Status RequestMaker::TryOnZeros() const {
  using enum DataType;
  const auto count = [](const engine::Tensor& tensor) { return *ElementCount(tensor.shape); };
  const bool dequantizes = request_.operation == Operation::kDequantize;
  const bool searches = request_.scaling.search || request_.scaling.importance;
  const int64_t blocks = request_.scaling.scale   ? count(*request_.scaling.scale)
                         : request_.scaling.range ? count(*request_.scaling.range) / 2
                                                  : 1;
  const Shape shape = {blocks, searches ? 4 : 1};
  const DataType type = dequantizes ? kInt4 : kFloat32;
  engine::Request request = RequestFor(
      {type, shape, absl::Cord(std::string(ByteSize(type, blocks * shape[1]), '\0'))}, kFloat32);
  engine::Scaling& scaling = request.scaling;
  const Shape block = scaling.block_shape;
  ABSL_RETURN_IF_ERROR(MakeBlockGrid(Shape(block.size(), 1), block).status());
  scaling.block_shape = {1, block.empty() ? -1 : block.back()};
  scaling.search = searches;
  scaling.importance.reset();
  if (dequantizes) {  // What these may be depends on the input.
    constexpr float kOne = 1;
    if (!scaling.scale) scaling.scale = engine::FlatTensor(kFloat32, &kOne, 1);
    scaling.zero_point.reset();
  }
  for (const auto& [name, member] : engine::kScalingTensors) {
    if (std::optional<engine::Tensor>& given = scaling.*member) given->shape = {count(*given)};
  }
  const absl::Status status = engine::CpuConverter(1).Convert(request).status();
  return absl::IsInvalidArgument(status) ? status : absl::OkStatus();
}

bool RequestMaker::Suits(const files::NamedTensor& tensor) const {
  if (request_.operation == Operation::kDequantize) return tensor.scaling.has_value();
  if (tensor.scaling || !IsValid(tensor.type)) return false;
  return request_.operation == Operation::kQuantize ? IsWideFloat(tensor.type)
                                                    : FormatOf(tensor.type).is_float();
}

absl::Status RequestMaker::CheckOptionsApply(const files::NamedTensor& tensor) const {
  if (request_.operation != Operation::kDequantize || !tensor.scaling) return absl::OkStatus();
  const std::string_view given = request_.scaling.scale          ? "--scale"
                                 : request_.scaling.zero_point   ? "--zero-point"
                                 : request_.scaling.global_scale ? "--global-scale"
                                 : block_shape_                  ? "--block"
                                                                 : "";
  if (given.empty()) return absl::OkStatus();
  return Misuse("tensor ", files::Quoted(tensor.name), " has scales of its own, so give no ",
                given);
}

absl::StatusOr<engine::Request> RequestMaker::For(const files::NamedTensor& tensor) const {
  if (!IsValid(tensor.type)) return Invalid("its type is not one that can be converted");
  if (tensor.scaling && request_.operation != Operation::kDequantize)
    return Invalid("it is quantized; dequantize it first");
  if (request_.operation == Operation::kDequantize && !tensor.scaling && !request_.scaling.scale) {
    return Invalid("it has no scales; give --scale");
  }
  engine::Request request =
      RequestFor({tensor.type, tensor.shape.empty() ? Shape{1} : tensor.shape, tensor.data},
                 tensor.scaling ? tensor.source_type : DataType::kFloat32);
  if (tensor.scaling) request.scaling = *tensor.scaling;
  return request;
}

engine::Request RequestMaker::RequestFor(engine::Tensor input, DataType default_type) const {
  engine::Request request = request_;
  request.scaling.block_shape =
      block_shape_.value_or(scheme_ ? scheme_->BlockShape(input.shape.size()) : Shape{});
  request.input = std::move(input);
  if (request.to == DataType{}) request.to = default_type;
  return request;
}

}  // namespace narrowcast::cli
