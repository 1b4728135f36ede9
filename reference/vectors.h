// Test inputs for a conversion.
#pragma once

#include <cstdint>
#include <vector>

#include "narrowcast/engine/request.h"
#include "narrowcast/reference/rule.h"

namespace narrowcast::reference {

using Codes = std::vector<uint64_t>;

// In rising order of their codes. Any two rules that differ for the pair differ on one of them. For
// a source of 16 bits or fewer they are all its codes.
Codes VectorsFor(const Pair& pair);

Codes CodesOf(const engine::Tensor& tensor);
engine::Tensor TensorOf(DataType type, const Codes& codes);

}  // namespace narrowcast::reference
