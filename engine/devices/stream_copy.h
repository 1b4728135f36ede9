// Copies past the caches. Only the GPU reads a lane's input, so fetching its lines into a core
// first would cost a tenth of the server's rate.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace narrowcast::engine {

inline void StreamCopy(std::string_view from, uint8_t* to) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLineBytes = 64;
  constexpr size_t kPrefetchBytes = 2048;
  done = std::min(-reinterpret_cast<uintptr_t>(to) % kLineBytes, from.size());
  std::memcpy(to, from.data(), done);
  for (; done + kLineBytes <= from.size(); done += kLineBytes) {
    __builtin_prefetch(from.data() + std::min(done + kPrefetchBytes, from.size()));
    for (size_t at = done; at < done + kLineBytes; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + at)));
    }
  }
#endif
  std::memcpy(to + done, from.data() + done, from.size() - done);
}

// Comes between such copies and the launch that reads them.
inline void FinishStreamCopies() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace narrowcast::engine
