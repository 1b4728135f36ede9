#include "narrowcast/proto/tensors.h"

#include "narrowcast/engine/conversion.h"

namespace narrowcast {

// NOLINTNEXTLINE(performance-unnecessary-value-param): protobuf has no setter that moves a Cord.
v1::Tensor MakeTensor(DataType type, ShapeView shape, absl::Cord data) {
  v1::Tensor tensor;
  tensor.set_dtype(ToProto(type));
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_data(data);
  return tensor;
}

namespace wire {

v1::QuantizationError ToProto(const QuantizationError& error) {
  v1::QuantizationError message;
  message.set_max_abs_error(error.max_abs_error);
  message.set_snr_db(error.snr_db());
  message.set_signal_energy(error.signal_energy);
  message.set_noise_energy(error.noise_energy);
  return message;
}

QuantizationError FromProto(const v1::QuantizationError& error) {
  return {.max_abs_error = error.max_abs_error(),
          .signal_energy = error.signal_energy(),
          .noise_energy = error.noise_energy()};
}

absl::StatusOr<DataType> ReadDataType(int value, std::string_view field) {
  if (value == v1::DATA_TYPE_UNSPECIFIED) return Invalid(field, " is not set");
  if (!v1::DataType_IsValid(value)) return Invalid(field, " is ", value, ", which is unknown");
  return static_cast<DataType>(value);
}

absl::StatusOr<TensorLayout> ReadLayout(const v1::Tensor& tensor, std::string_view field) {
  constexpr uint64_t kMaxSpanBytes = uint64_t{1} << 56U;
  ABSL_ASSIGN_OR_RETURN(const DataType type,
                        Prefixed(ReadDataType(tensor.dtype(), ".dtype"), field));
  if (tensor.has_region() && !tensor.data().empty()) {
    return Invalid(field, " has both data and a region; give one");
  }
  const Format& format = FormatOf(type);
  const uint64_t bytes = tensor.has_region() ? tensor.region().length() : tensor.data().size();
  const std::string_view holder = tensor.has_region() ? "region" : "data";
  const auto refuse = [&](const auto&... reason) {
    return Invalid(field, ".", holder, " has ", bytes, " bytes, ", reason...);
  };
  if (bytes > kMaxSpanBytes) return refuse("which is over 2^56");

  TensorLayout layout{.type = type,
                      .shape = {tensor.shape().begin(), tensor.shape().end()},
                      .bytes = static_cast<int64_t>(bytes)};
  if (layout.shape.empty()) {
    if (format.bits < 8) {
      return Invalid(field, ".shape is empty, but ", format.name, " is packed and needs one");
    }
    if (layout.bytes % (format.bits / 8) != 0) {
      return refuse("which is not a multiple of the ", format.bits / 8, " in a ", format.name);
    }
    layout.shape = {layout.bytes / (format.bits / 8)};
  }
  ABSL_ASSIGN_OR_RETURN(layout.elements,
                        engine::CheckTensor(type, layout.shape, bytes, field, holder));
  return layout;
}

}  // namespace wire
}  // namespace narrowcast
