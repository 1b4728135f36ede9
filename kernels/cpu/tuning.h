// Sizes that the SIMD kernels are tuned to.
#pragma once

#include <cstdint>

namespace narrowcast::cpu::internal {

inline constexpr int64_t kCacheLineBytes = 64;
// Fills whole cache lines in every hot format.
inline constexpr int64_t kBlockElements = 128;
// An output this large would not stay in a core's own caches.
inline constexpr int64_t kLargeOutputBytes = int64_t{4} << 20;
inline constexpr int64_t kPrefetchBytes = 6144;

}  // namespace narrowcast::cpu::internal
