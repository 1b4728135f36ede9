#include "narrowcast/proto/messages.h"

#include <utility>
#include <vector>

#include "narrowcast/engine/conversion.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/names.h"

namespace narrowcast::wire {
namespace {

using engine::Operation;
using google::protobuf::FieldDescriptor;
using internal::ModeOption;

absl::Status Unknown(std::string_view field, int value) {
  return Invalid(field, " is ", value, ", which is unknown");
}

// The modes that a message has fields for. A request has them all, and a reply those that a server
// might be too old to know.
template <typename Message>
const auto& ModeFields() {
  static const auto* const kFields = [] {
    auto* const fields = new std::vector<std::pair<ModeOption, const FieldDescriptor*>>;
    for (const ModeOption& option : internal::ModeOptions()) {
      const FieldDescriptor* const field = Message::descriptor()->FindFieldByName(option.key);
      if (field != nullptr) fields->emplace_back(option, field);
    }
    return fields;
  }();
  return *kFields;
}

template <typename Message>
absl::Status ReadModes(const Message& message, Modes& modes) {
  for (const auto& [option, field] : ModeFields<Message>()) {
    const int number = message.GetReflection()->GetEnumValue(message, field);
    if (number < 0 || number > std::ssize(option.values.names)) return Unknown(option.key, number);
    option.set(modes, number);
  }
  return absl::OkStatus();
}

template <typename Message>
void WriteModes(const Modes& modes, Message& message) {
  for (const auto& [option, field] : ModeFields<Message>()) {
    const int number = option.get(modes);
    if (number != 0) message.GetReflection()->SetEnumValue(&message, field, number);
  }
}

absl::StatusOr<engine::Tensor> ReadTensor(const v1::Tensor& message, std::string_view field) {
  ABSL_ASSIGN_OR_RETURN(TensorLayout layout, ReadLayout(message, field));
  return engine::Tensor{layout.type, std::move(layout.shape), message.data()};
}

v1::Tensor WriteTensor(const engine::Tensor& tensor) {
  // In a message, an empty shape is not a scalar's but stands for the length of the data.
  if (tensor.shape.empty()) return MakeTensor(tensor.type, {1}, tensor.data);
  return MakeTensor(tensor.type, tensor.shape, tensor.data);
}

absl::Status ReadScaling(const v1::Scaling& message, engine::Scaling& scaling) {
  if (!v1::ScaleRule_IsValid(message.rule())) return Unknown("rule", message.rule());
  if (!v1::DataType_IsValid(message.scale_dtype())) {
    return Unknown("scale_dtype", message.scale_dtype());
  }
  scaling.block_shape.assign(message.block_shape().begin(), message.block_shape().end());
  scaling.rule = static_cast<ScaleRule>(message.rule());
  scaling.scale_type = static_cast<DataType>(message.scale_dtype());
  absl::Status status;
  const auto read = [&](bool present, const v1::Tensor& from, std::string_view field,
                        std::optional<engine::Tensor>& to) {
    if (!present) return;
    absl::StatusOr<engine::Tensor> tensor =
        from.has_region() ? Invalid(field, " must be given as data, not in a region")
                          : ReadTensor(from, field);
    status.Update(tensor.status());
    if (tensor.ok()) to = *std::move(tensor);
  };
  read(message.has_scale(), message.scale(), "scale", scaling.scale);
  read(message.has_zero_point(), message.zero_point(), "zero_point", scaling.zero_point);
  read(message.has_global_scale(), message.global_scale(), "global_scale", scaling.global_scale);
  read(message.has_range(), message.range(), "range", scaling.range);
  read(message.has_importance(), message.importance(), "importance", scaling.importance);
  scaling.search = message.search();
  return status;
}

void WriteScaling(const engine::Scaling& scaling, v1::Scaling& message) {
  message.mutable_block_shape()->Assign(scaling.block_shape.begin(), scaling.block_shape.end());
  message.set_rule(ToProto(scaling.rule));
  message.set_scale_dtype(ToProto(scaling.scale_type));
  if (scaling.scale) *message.mutable_scale() = WriteTensor(*scaling.scale);
  if (scaling.zero_point) *message.mutable_zero_point() = WriteTensor(*scaling.zero_point);
  if (scaling.global_scale) *message.mutable_global_scale() = WriteTensor(*scaling.global_scale);
  if (scaling.range) *message.mutable_range() = WriteTensor(*scaling.range);
  if (scaling.importance) *message.mutable_importance() = WriteTensor(*scaling.importance);
  message.set_search(scaling.search);
}

}  // namespace

absl::StatusOr<engine::Request> FromProto(const v1::ConvertRequest& message) {
  if (!message.has_input()) return Invalid("input is missing");
  ABSL_ASSIGN_OR_RETURN(engine::Tensor input, ReadTensor(message.input(), "input"));
  ABSL_ASSIGN_OR_RETURN(const DataType to, ReadDataType(message.output_dtype(), "output_dtype"));
  engine::Request request{.input = std::move(input),
                          .to = to,
                          .report_error = message.report_error(),
                          .first_index = message.first_index()};
  ABSL_RETURN_IF_ERROR(ReadModes(message, request.modes));
  if (message.has_seed()) request.seed = message.seed();
  if (message.scaling_case() == v1::ConvertRequest::SCALING_NOT_SET) return request;
  request.operation = message.has_quantize() ? Operation::kQuantize : Operation::kDequantize;
  const v1::Scaling& scaling = message.has_quantize() ? message.quantize() : message.dequantize();
  ABSL_RETURN_IF_ERROR(
      Prefixed(ReadScaling(scaling, request.scaling), engine::ScalingPrefix(request.operation)));
  return request;
}

v1::ConvertRequest ToProto(const engine::Request& request) {
  v1::ConvertRequest message;
  *message.mutable_input() = WriteTensor(request.input);
  message.set_output_dtype(ToProto(request.to));
  WriteModes(request.modes, message);
  message.set_report_error(request.report_error);
  message.set_first_index(request.first_index);
  if (request.seed) message.set_seed(*request.seed);
  if (request.operation == Operation::kQuantize) {
    WriteScaling(request.scaling, *message.mutable_quantize());
  } else if (request.operation == Operation::kDequantize) {
    WriteScaling(request.scaling, *message.mutable_dequantize());
  }
  return message;
}

absl::StatusOr<engine::Result> FromProto(const v1::ConvertResponse& message) {
  engine::Result result{.counts = {message.overflow_count(), message.nan_count()},
                        .device = message.device()};
  if (message.has_seed()) result.seed = message.seed();
  if (message.has_error()) result.error = FromProto(message.error());
  absl::Status status = ReadModes(message, result.modes);
  if (message.has_scaling()) {
    status.Update(Prefixed(ReadScaling(message.scaling(), result.scaling.emplace()), "scaling."));
  }
  if (status.ok()) return result;
  return absl::InternalError(absl::StrCat("in the server's reply, ", status.message()));
}

v1::ConvertResponse ToProto(const engine::Result& result) {
  v1::ConvertResponse message;
  *message.mutable_output() = WriteTensor(result.output);
  if (result.scaling) WriteScaling(*result.scaling, *message.mutable_scaling());
  if (result.error) *message.mutable_error() = ToProto(*result.error);
  message.set_overflow_count(result.counts.overflow);
  message.set_nan_count(result.counts.nan);
  message.set_device(result.device);
  WriteModes(result.modes, message);
  if (result.seed) message.set_seed(*result.seed);
  return message;
}

v1::GetServerInfoResponse DescribeEngine(const engine::Devices& devices) {
  v1::GetServerInfoResponse info;
  info.set_version(kVersion);
  for (const std::unique_ptr<engine::Device>& device : devices) {
    v1::Device& entry = *info.add_devices();
    entry.set_name(device->info().name);
    entry.set_description(device->info().description);
    entry.set_streams(static_cast<int32_t>(device->lanes().size()));
    entry.set_memory_bytes(device->info().memory_bytes);
    entry.set_uuid(device->info().uuid);
  }
  for (const Format& format : kFormats) {
    v1::Format& entry = *info.add_formats();
    entry.set_dtype(ToProto(format.type));
    entry.set_name(format.name);
    entry.set_bits(format.bits);
    entry.set_max_value(ElementToString(format.type, &format.max_code, 0));
    entry.set_has_infinity(format.has_infinity);
    entry.set_has_nan(format.has_nan());
  }
  return info;
}

absl::Status CheckUnderstood(const Modes& modes, bool search, const v1::ConvertResponse& reply) {
  const auto too_old = [](const auto&... what) {
    return absl::UnimplementedError(
        absl::StrCat("the server is too old ", what..., "; upgrade it"));
  };
  if (search && !reply.scaling().search()) return too_old("to search");
  for (const auto& [option, field] : ModeFields<v1::ConvertResponse>()) {
    // A mode's first value is what a server does that does not know the mode.
    const int asked = option.get(modes);
    if (asked > 1 && reply.GetReflection()->GetEnumValue(reply, field) != asked) {
      return too_old("for ", option.key, " ", option.values.NameOf(asked));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckUnderstood(const v1::ConvertRequest& request, const v1::ConvertResponse& reply) {
  Modes modes;
  ABSL_RETURN_IF_ERROR(ReadModes(request, modes));
  const v1::Scaling& scaling = request.quantize();
  return CheckUnderstood(modes, scaling.search() || scaling.has_importance(), reply);
}

}  // namespace narrowcast::wire
