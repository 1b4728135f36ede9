// Sizes as people write them: "4096", "64MiB", "2GB".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace narrowcast {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

// Kubernetes' spellings, such as "64Mi", work too.
absl::StatusOr<int64_t> ParseByteCount(std::string_view text);

// Exact, in the largest binary unit that divides it.
std::string FormatByteCount(int64_t bytes);

}  // namespace narrowcast
