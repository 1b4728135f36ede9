// Turns the engine's integers into those that a checkpoint stores, and back.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "narrowcast/kernels/formats.h"

namespace narrowcast::checkpoint {

// Offset binary and two's complement differ in each element's top bit, so this goes both ways.
void FlipSigns(DataType type, std::span<uint8_t> packed);

// How many rows of zero points share a row of int32.
inline int64_t ZeroPointsPerWord(DataType type) { return 32 / FormatOf(type).bits; }

// `zero_points` has rows of `columns`. A last word that is not full has zeros in its high bits.
std::vector<uint32_t> PackZeroPoints(DataType type, std::span<const int32_t> zero_points,
                                     int64_t columns);
int32_t UnpackZeroPoint(DataType type, uint32_t word, int64_t row);

}  // namespace narrowcast::checkpoint
