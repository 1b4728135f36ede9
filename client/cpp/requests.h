// Builds the usual requests. Each can be changed further as the message that it is.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "narrowcast/v1/converter.pb.h"
#include "narrowcast/wire/tensors.h"

namespace narrowcast {

// A usual way to quantize, under one name.
struct Scheme {
  enum class Blocks : uint8_t {
    kTensor,
    kChannel,  // Each index of the first dimension.
    kGroup,    // `size` elements along the last dimension.
    kTile,     // `size` by `size` in the last two.
  };

  std::string_view name;
  DataType dtype{};
  ScaleRule rule{};
  Blocks blocks{};
  int64_t size = 0;

  Shape BlockShape(size_t rank) const;
};

std::span<const Scheme> Schemes();
// An error lists the names.
absl::StatusOr<Scheme> FindScheme(std::string_view name);

v1::ConvertRequest CastRequest(v1::Tensor input, DataType to,
                               Rounding rounding = Rounding::kDefault,
                               Overflow overflow = Overflow::kDefault);
v1::ConvertRequest QuantizeRequest(v1::Tensor input, const Scheme& scheme);
v1::ConvertRequest DequantizeRequest(const v1::ConvertResponse& quantized, DataType to);

}  // namespace narrowcast
