// An independent statement of docs/quantization.md: plain float arithmetic, an element at a time,
// with every rounding to a narrow type left to the MPFR oracle.
#pragma once

#include <optional>
#include <vector>

#include "narrowcast/kernels/scaled_cast.h"
#include "narrowcast/tests/support/oracle.h"

namespace narrowcast::oracle {

struct ScaleValues {
  std::vector<uint8_t> scale;
  std::vector<int32_t> zero_point;
  std::optional<float> global;
};

struct ScaledCase {
  Cast cast;  // Resolved. It quantizes if its source is a wide float.
  Shape shape;
  Shape block_shape;
  ScaleRule rule = ScaleRule::kGiven;
  DataType scale_type = DataType::kFloat32;
  std::vector<uint64_t> codes;
  ScaleValues given;
};

struct ScaledResult {
  Result tensor;
  ScaleValues scales;
  QuantizationError error;
};

// Each element's block, and how many blocks there are.
struct BlockMap {
  std::vector<int64_t> block_of;
  int64_t blocks = 1;
};
BlockMap MapBlocks(const Shape& shape, const Shape& block_shape);

ScaledResult ConvertScaled(const ScaledCase& problem);

}  // namespace narrowcast::oracle
