// A quantize with a search, on the CPU.
#pragma once

#include "narrowcast/kernels/cpu/factor.h"
#include "narrowcast/kernels/rules/square_sum.h"

namespace narrowcast::cpu::internal {

// As ConvertScaled, once any global scale is in place. The tensor has elements.
Counts SearchAndQuantize(const ScaledCast& scaled, const uint8_t* input, uint8_t* output,
                         const Scales& scales, narrowcast::internal::ErrorSums* sums,
                         const Factor* whole_row);

}  // namespace narrowcast::cpu::internal
