// Copies past the caches. Only the GPU reads a lane's input, so fetching its lines into a core
// first would cost a tenth of the server's rate.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "absl/strings/cord.h"

namespace narrowcast::server {

inline void StreamCopy(const absl::Cord& from, uint8_t* to) {
  for (const std::string_view chunk : from.Chunks()) {
    size_t done = 0;
#ifdef __SSE2__
    constexpr size_t kLineBytes = 64;
    constexpr size_t kPrefetchBytes = 2048;
    done = std::min(-reinterpret_cast<uintptr_t>(to) % kLineBytes, chunk.size());
    std::memcpy(to, chunk.data(), done);
    for (; done + kLineBytes <= chunk.size(); done += kLineBytes) {
      __builtin_prefetch(chunk.data() + std::min(done + kPrefetchBytes, chunk.size()));
      for (size_t at = done; at < done + kLineBytes; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(chunk.data() + at)));
      }
    }
#endif
    std::memcpy(to + done, chunk.data() + done, chunk.size() - done);
    to += chunk.size();
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace narrowcast::server
