// Reads one number as people write it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace narrowcast::files {

struct TextNumber {
  double value = 0;  // The nearest.
  // If it is a whole number that int64 or uint64 holds, but not -0.
  bool is_integer = false;
  bool negative = false;
  uint64_t magnitude = 0;
};

// `mark` is the decimal mark, '.' or ','. The other may stand between thousands.
std::optional<TextNumber> ParseNumber(std::string_view cell, char mark);

}  // namespace narrowcast::files
