#include "narrowcast/kernels/bit_copy.h"

namespace narrowcast::internal {
namespace {

// The bits in use of the last byte of a run.
unsigned LastByteMask(int64_t bit_count) { return 0xFFU >> (-bit_count & 7); }

}  // namespace

void ExtractBits(const ByteWindow& window, const uint8_t* bytes, uint8_t* tensor) {
  const int64_t size = (window.bit_count + 7) / 8;
  for (int64_t i = 0; i < size; ++i) {
    const unsigned next = i + 1 < window.size ? bytes[i + 1] : 0U;
    tensor[i] = static_cast<uint8_t>((bytes[i] | next << 8U) >> window.lead_bits);
  }
  if (size > 0) tensor[size - 1] &= LastByteMask(window.bit_count);
}

void DepositBits(const ByteWindow& window, bool last, const uint8_t* tensor, uint8_t* bytes) {
  if (window.bit_count == 0) return;
  const int64_t size = (window.bit_count + 7) / 8;
  const unsigned mask = LastByteMask(window.lead_bits + window.bit_count);
  uint8_t& end = bytes[window.size - 1];
  const unsigned after = last ? 0U : end & ~mask;
  unsigned carry = bytes[0] & ((1U << window.lead_bits) - 1);
  for (int64_t i = 0; i < window.size; ++i) {
    carry |= (i < size ? tensor[i] : 0U) << window.lead_bits;
    bytes[i] = static_cast<uint8_t>(carry);
    carry >>= 8U;
  }
  end = static_cast<uint8_t>((end & mask) | after);
}

}  // namespace narrowcast::internal
