// Checks a request, and says what it asks for. Every way in uses this, so a request is refused in
// the same words wherever it runs, and whether or not it is cut up first.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "narrowcast/engine/request.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {

struct Conversion {
  Operation operation = Operation::kCast;
  ScaledCast scaled;  // Resolved. A cast has a flat grid, with no blocks.
  Shape shape;        // Never empty: a scalar counts as [1].
  Shape scale_shape;
  bool has_zero_points = false;  // Given or computed, as is the next.
  bool has_global_scale = false;
  bool has_ranges = false;

  const Cast& cast() const { return scaled.cast; }
  bool quantizes() const { return operation == Operation::kQuantize; }
  int64_t elements() const { return scaled.grid.elements; }
  int64_t input_bytes() const { return ByteSize(cast().from, elements()); }
  int64_t output_bytes() const { return ByteSize(cast().to, elements()); }
  DataType narrow_type() const { return quantizes() ? cast().to : cast().from; }
  // Of the scales and zero points in the result.
  int64_t returned_scale_bytes() const;
};

// The tensors that a scaling can have.
struct ScalingTensor {
  std::string_view name;
  std::optional<Tensor> Scaling::* member;
};
inline constexpr std::array<ScalingTensor, 5> kScalingTensors = {
    {{"scale", &Scaling::scale},
     {"zero_point", &Scaling::zero_point},
     {"global_scale", &Scaling::global_scale},
     {"range", &Scaling::range},
     {"importance", &Scaling::importance}}};

// "quantize." or "dequantize.", which come before the name of a scaling's field in an error.
std::string_view ScalingPrefix(Operation operation);

// Checks that a tensor's type, its shape and its size in bytes agree, and returns its elements. An
// error names the tensor as `field`, and what has its bytes as `holder`.
absl::StatusOr<int64_t> CheckTensor(DataType type, ShapeView shape, uint64_t bytes,
                                    std::string_view field, std::string_view holder = "data");

// Checks the type and the shape of importance for `search.columns` columns, and sets the window.
absl::Status ReadImportance(const Tensor& importance, Search& search);

// Checks all but the tensors' data, which it does not look at: each tensor must have passed
// CheckTensor. It allocates nothing in proportion to them.
absl::StatusOr<Conversion> Describe(const Request& request);

// Both of these, for a request whose tensors all hold their own data.
absl::StatusOr<Conversion> CheckAndDescribe(const Request& request);

absl::Status CheckOutputSize(const Conversion& conversion, int64_t bytes);

}  // namespace narrowcast::engine
