// Moves packed elements between places that need not start on a byte.
#pragma once

#include <cstdint>

namespace narrowcast::internal {

// The bytes that elements [first, first + count) of `bits` bits touch.
struct ByteWindow {
  ByteWindow(int bits, int64_t first, int64_t count)
      : offset(first * bits / 8),
        lead_bits(static_cast<int>(first * bits % 8)),
        bit_count(count * bits),
        size((lead_bits + bit_count + 7) / 8) {}

  bool ends_on_byte() const { return (lead_bits + bit_count) % 8 == 0; }

  int64_t offset;
  int lead_bits;
  int64_t bit_count;
  int64_t size;
};

// Packs the window's elements, from `bytes` that start at its offset, into a tensor of their own.
void ExtractBits(const ByteWindow& window, const uint8_t* bytes, uint8_t* tensor);

// The reverse. It keeps the neighbours' bits, except that a last window zeroes the padding.
void DepositBits(const ByteWindow& window, bool last, const uint8_t* tensor, uint8_t* bytes);

}  // namespace narrowcast::internal
