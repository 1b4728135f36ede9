// Transposes a matrix of 2-byte or 4-byte elements.
#pragma once

#include <cstdint>

namespace narrowcast::checkpoint {

// `from` is dense. The rows of `to` are `to_stride` elements apart.
void Transpose(int64_t element_bytes, const uint8_t* from, int64_t rows, int64_t columns,
               uint8_t* to, int64_t to_stride);

}  // namespace narrowcast::checkpoint
