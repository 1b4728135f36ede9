// A few packed elements in registers, and their loads and stores.
#pragma once

#include <cstdint>

namespace narrowcast::gpu::internal {

// kCount elements of kBits bits. Index it with constants only, or it leaves the registers.
template <int kBits, int kCount>
struct Packed {
  static constexpr int kBytes = kBits * kCount / 8;
  static constexpr int kWords = (kBytes + 3) / 4;
  static constexpr int kAlignment = kBytes < 16 ? kBytes : 16;
  static constexpr uint32_t kMask = ~0U >> (32 - kBits);

  uint32_t words[kWords];

  // Element i, moved up to the word's top bits. Earlier elements may lie below it.
  __device__ __forceinline__ uint32_t AtTop(int i) const {
    return words[i * kBits / 32] << (32 - kBits - i * kBits % 32);
  }
  __device__ __forceinline__ uint32_t Get(int i) const {
    return (words[i * kBits / 32] >> (i * kBits % 32)) & kMask;
  }
  __device__ __forceinline__ void Set(int i, uint32_t code) {
    uint32_t& word = words[i * kBits / 32];
    word = (word & ~(kMask << (i * kBits % 32))) | code << (i * kBits % 32);
  }

  static __device__ __forceinline__ bool IsAligned(const void* address) {
    return reinterpret_cast<uintptr_t>(address) % kAlignment == 0;
  }

  static __device__ __forceinline__ Packed Load(const uint8_t* data) {
    Packed packed;
    if constexpr (kBytes == 2) {
      packed.words[0] = __ldg(reinterpret_cast<const uint16_t*>(data));
    } else if constexpr (kBytes == 4) {
      packed.words[0] = __ldg(reinterpret_cast<const uint32_t*>(data));
    } else if constexpr (kBytes == 8) {
      const uint2 vector = __ldg(reinterpret_cast<const uint2*>(data));
      memcpy(packed.words, &vector, 8);
    } else {
#pragma unroll
      for (int i = 0; i < kBytes / 16; ++i) {
        const uint4 vector = __ldg(reinterpret_cast<const uint4*>(data) + i);
        memcpy(packed.words + 4 * i, &vector, 16);
      }
    }
    return packed;
  }

  __device__ __forceinline__ void Store(uint8_t* data) const {
    if constexpr (kBytes == 2) {
      __stwb(reinterpret_cast<uint16_t*>(data), static_cast<uint16_t>(words[0]));
    } else if constexpr (kBytes == 4) {
      __stwb(reinterpret_cast<uint32_t*>(data), words[0]);
    } else if constexpr (kBytes == 8) {
      __stwb(reinterpret_cast<uint2*>(data), make_uint2(words[0], words[1]));
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        __stwb(reinterpret_cast<uint4*>(data) + i / 4,
               make_uint4(words[i], words[i + 1], words[i + 2], words[i + 3]));
      }
    }
  }

  // The first `count` elements from any address, and zeros after them.
  static __device__ __forceinline__ Packed LoadSome(const uint8_t* data, int count) {
    if (count >= kCount && IsAligned(data)) return Load(data);
    Packed packed{};
#pragma unroll
    for (int i = 0; i < kBytes; ++i) {
      if (i * 8 < count * kBits) packed.words[i / 4] |= uint32_t{data[i]} << (i % 4 * 8);
    }
    if constexpr (kBits < 8) {
#pragma unroll
      for (int i = 1; i < kCount; ++i) {
        if (i == count) packed.Set(i, 0);  // The padding, which the caller may have left dirty.
      }
    }
    return packed;
  }

  __device__ __forceinline__ void StoreSome(uint8_t* data, int count) const {
    if (count >= kCount && IsAligned(data)) return Store(data);
#pragma unroll
    for (int i = 0; i < kBytes; ++i) {
      if (i * 8 < count * kBits) data[i] = static_cast<uint8_t>(words[i / 4] >> (i % 4 * 8));
    }
  }
};

}  // namespace narrowcast::gpu::internal
