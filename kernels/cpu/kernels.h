// The CPU cast kernels behind cpu::Convert, for callers that hold a resolved cast.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "narrowcast/kernels/cast.h"

namespace narrowcast::cpu::internal {

using CastKernel = Counts (*)(const Cast& cast, const uint8_t* input, uint8_t* output,
                              int64_t count);

// Serves any cast, an element at a time.
Counts ConvertGeneral(const Cast& cast, const uint8_t* input, uint8_t* output, int64_t count);

// The SIMD kernel for this processor, or ConvertGeneral if the cast has none.
CastKernel KernelFor(const Cast& cast);

// The instruction set that they use, such as "AVX2".
std::string_view SimdName();

// OUT_OF_RANGE for input[index].
absl::Status RangeError(const Cast& cast, const uint8_t* input, int64_t index,
                        std::string_view condition = "");

// OUT_OF_RANGE for the first element that Overflow::kError rejects, or OK if there is none.
absl::Status FindRangeError(const Cast& cast, const uint8_t* input, int64_t count);

}  // namespace narrowcast::cpu::internal
