// Moves codes in and out of packed little-endian tensors, for host and device. The first element
// of a type under 8 bits lies in the lowest bits of its byte.
#pragma once

#include <cstdint>
#include <cstring>

#include "narrowcast/kernels/host_device.h"

namespace narrowcast::internal {

// Four elements fill a whole number of bytes in every format, so a quad is the unit of writing.
inline constexpr int kQuad = 4;

// On the GPU the address must be aligned to the word.
template <typename Word>
NARROWCAST_HOST_DEVICE uint64_t LoadWord(const uint8_t* data, int64_t index) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<const Word*>(data)[index];
#else
  Word word;
  memcpy(&word, data + index * sizeof(Word), sizeof(Word));
  return word;
#endif
}

template <typename Word>
NARROWCAST_HOST_DEVICE void StoreWord(uint8_t* data, int64_t index, uint64_t code) {
  const auto word = static_cast<Word>(code);
#ifdef __CUDA_ARCH__
  reinterpret_cast<Word*>(data)[index] = word;
#else
  memcpy(data + index * sizeof(Word), &word, sizeof(Word));
#endif
}

template <typename Index>
NARROWCAST_HOST_DEVICE uint64_t LoadCode(const uint8_t* data, int bits, Index index) {
  if (bits == 32) return LoadWord<uint32_t>(data, index);
  if (bits == 16) return LoadWord<uint16_t>(data, index);
  if (bits == 64) return LoadWord<uint64_t>(data, index);
  const Index byte = index * bits / 8;
  const auto shift = static_cast<int>(index * bits % 8);
  uint32_t window = data[byte];
  if (shift + bits > 8) window |= uint32_t{data[byte + 1]} << 8U;
  return (window >> shift) & ((1U << bits) - 1);
}

// For formats of 8 bits or more.
NARROWCAST_HOST_DEVICE void StoreCode(uint8_t* data, int bits, int64_t index, uint64_t code) {
  if (bits == 8) return StoreWord<uint8_t>(data, index, code);
  if (bits == 16) return StoreWord<uint16_t>(data, index, code);
  if (bits == 32) return StoreWord<uint32_t>(data, index, code);
  StoreWord<uint64_t>(data, index, code);
}

// Writes code_of(i) for the `count` elements from `first`. `first` is a multiple of kQuad, and
// `count` is less than kQuad only at the end of a tensor, where zero bits fill the last byte.
template <typename Index, typename CodeOf>
NARROWCAST_HOST_DEVICE void StoreQuad(uint8_t* data, int bits, Index first, int count,
                                      CodeOf code_of) {
  uint32_t packed = 0;
  for (int i = 0; i < count; ++i) {
    const uint64_t code = code_of(first + i);
    if (bits < 8) {
      packed |= static_cast<uint32_t>(code) << (i * bits);
    } else {
      StoreCode(data, bits, first + i, code);
    }
  }
  if (bits >= 8) return;
  uint8_t* bytes = data + first * bits / 8;
  for (int bit = 0; bit < count * bits; bit += 8) *bytes++ = static_cast<uint8_t>(packed >> bit);
}

}  // namespace narrowcast::internal
