// The metadata that ties a client's error to a line of the server's log.
#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace narrowcast::wire {

inline constexpr const char* kRequestIdKey = "x-request-id";
inline constexpr size_t kMostRequestIdBytes = 128;

// The server sends an id back, and gRPC sends nothing but printable ASCII.
inline bool IsRequestId(std::string_view text) {
  return !text.empty() && text.size() <= kMostRequestIdBytes &&
         std::ranges::all_of(text, absl::ascii_isprint);
}

// Unique enough to search a log by, and no secret. It is short enough to need no allocation.
inline std::string NewRequestId() {
  thread_local std::mt19937_64 random([] {
    std::random_device seed;
    return uint64_t{seed()} << 32U | seed();
  }());
  return absl::StrCat(absl::Hex(random() >> 8U, absl::kZeroPad14));
}

}  // namespace narrowcast::wire
