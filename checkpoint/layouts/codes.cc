#include "narrowcast/checkpoint/layouts/codes.h"

#include <cstring>

#include "narrowcast/kernels/block_runs.h"

namespace narrowcast::checkpoint {

void FlipSigns(DataType type, std::span<uint8_t> packed) {
  const int bits = FormatOf(type).bits;
  uint64_t signs = 0;
  for (int bit = bits - 1; bit < 64; bit += bits) signs |= uint64_t{1} << bit;
  for (; packed.size() >= sizeof(signs); packed = packed.subspan(sizeof(signs))) {
    uint64_t word = 0;
    std::memcpy(&word, packed.data(), sizeof(word));
    word ^= signs;
    std::memcpy(packed.data(), &word, sizeof(word));
  }
  for (uint8_t& byte : packed) byte ^= static_cast<uint8_t>(signs);
}

std::vector<uint32_t> PackZeroPoints(DataType type, std::span<const int32_t> zero_points,
                                     int64_t columns) {
  const Format& format = FormatOf(type);
  const int64_t per_word = ZeroPointsPerWord(type);
  const int64_t rows = std::ssize(zero_points) / columns;
  std::vector<uint32_t> words(internal::DivideUp(rows, per_word) * columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto code =
          static_cast<uint32_t>(zero_points[row * columns + column] + format.sign_bit);
      words[row / per_word * columns + column] |= code << (row % per_word * format.bits);
    }
  }
  return words;
}

int32_t UnpackZeroPoint(DataType type, uint32_t word, int64_t row) {
  const Format& format = FormatOf(type);
  const uint32_t code = word >> (row % ZeroPointsPerWord(type) * format.bits);
  return static_cast<int32_t>(code % (2 * format.sign_bit)) - static_cast<int32_t>(format.sign_bit);
}

}  // namespace narrowcast::checkpoint
