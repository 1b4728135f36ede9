// What a ConvertRequest asks for, once it is checked. The server and the client share this, so that
// a tensor that the client cuts up is refused in the same words as a whole one.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "narrowcast/kernels/scaled_cast.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::wire {

struct Conversion {
  enum class Kind : uint8_t { kCast, kQuantize, kDequantize };

  Kind kind = Kind::kCast;
  ScaledCast scaled;  // Resolved. A cast has a flat grid, with no blocks.
  Shape shape;
  Shape scale_shape;
  bool has_zero_points = false;  // Given or computed, as is the next.
  bool has_global_scale = false;
  bool has_ranges = false;

  const Cast& cast() const { return scaled.cast; }
  int64_t elements() const { return scaled.grid.elements; }
  int64_t input_bytes() const { return ByteSize(cast().from, elements()); }
  int64_t output_bytes() const { return ByteSize(cast().to, elements()); }
  DataType narrow_type() const { return kind == Kind::kQuantize ? cast().to : cast().from; }
  // Of the scales and zero points in the response.
  int64_t returned_scale_bytes() const;
};

// Checks all but the values in the tensors, and allocates nothing in proportion to them.
absl::StatusOr<Conversion> Describe(const v1::ConvertRequest& request);

// The request's `quantize` or `dequantize`.
inline const v1::Scaling& ScalingOf(const v1::ConvertRequest& request) {
  return request.has_quantize() ? request.quantize() : request.dequantize();
}

}  // namespace narrowcast::wire
