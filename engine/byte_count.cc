#include "narrowcast/engine/byte_count.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {
namespace {

struct Unit {
  std::string_view prefix;
  int64_t bytes;
};

constexpr auto kUnits = std::to_array<Unit>({{"", 1},
                                             {"ki", kKiB},
                                             {"mi", kMiB},
                                             {"gi", kGiB},
                                             {"ti", 1024 * kGiB},
                                             {"k", 1'000},
                                             {"m", 1'000'000},
                                             {"g", 1'000'000'000},
                                             {"t", 1'000'000'000'000}});

}  // namespace

absl::StatusOr<int64_t> ParseByteCount(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t digits = std::min(lower.find_first_not_of("0123456789"), lower.size());
  const std::string_view prefix =
      absl::StripSuffix(absl::StripAsciiWhitespace(std::string_view(lower).substr(digits)), "b");
  const auto* const unit = std::ranges::find(kUnits, prefix, &Unit::prefix);
  int64_t count = 0;
  if (unit == kUnits.end() || !absl::SimpleAtoi(lower.substr(0, digits), &count) ||
      __builtin_mul_overflow(count, unit->bytes, &count)) {
    return Invalid("'", absl::CHexEscape(text),
                   "' is not a size; write a whole number of bytes, or one such as 64MiB");
  }
  return count;
}

std::string FormatByteCount(int64_t bytes) {
  if (bytes != 0 && bytes % kGiB == 0) return absl::StrCat(bytes / kGiB, "GiB");
  if (bytes != 0 && bytes % kMiB == 0) return absl::StrCat(bytes / kMiB, "MiB");
  if (bytes != 0 && bytes % kKiB == 0) return absl::StrCat(bytes / kKiB, "KiB");
  return absl::StrCat(bytes, "B");
}

}  // namespace narrowcast
