// Translates between the messages' types and the kernels'.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "narrowcast/kernels/scaled_cast.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast {

constexpr v1::DataType ToProto(DataType type) { return static_cast<v1::DataType>(type); }
constexpr v1::Rounding ToProto(Rounding rounding) { return static_cast<v1::Rounding>(rounding); }
constexpr v1::Overflow ToProto(Overflow overflow) { return static_cast<v1::Overflow>(overflow); }
constexpr v1::Subnormals ToProto(Subnormals rule) { return static_cast<v1::Subnormals>(rule); }
constexpr v1::ScaleRule ToProto(ScaleRule rule) { return static_cast<v1::ScaleRule>(rule); }

// A Cord is cheap to copy. absl::MakeCordFromExternal makes one from memory without copying it.
v1::Tensor MakeTensor(DataType type, ShapeView shape, absl::Cord data);

namespace wire {

v1::QuantizationError ToProto(const QuantizationError& error);
QuantizationError FromProto(const v1::QuantizationError& error);

// Errors name the value as `field`.
absl::StatusOr<DataType> ReadDataType(int value, std::string_view field);

struct TensorLayout {
  DataType type{};
  Shape shape;  // Never empty.
  int64_t elements = 0;
  int64_t bytes = 0;
};

// Checks that the type, the shape and the length of the data agree.
absl::StatusOr<TensorLayout> ReadLayout(const v1::Tensor& tensor, std::string_view field);

}  // namespace wire
}  // namespace narrowcast
