// Reads one number as people write it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace narrowcast::files {

struct TextNumber {
  double value = 0;
  // If it is a whole number that int64 or uint64 holds, but not -0.
  bool is_integer = false;
  bool negative = false;
  uint64_t magnitude = 0;
};

// `mark` is the decimal mark, '.' or ','. The other may stand between thousands. The value is the
// nearest double or, with `to_odd`, the odd one of the two that the number lies between.
std::optional<TextNumber> ParseNumber(std::string_view cell, char mark, bool to_odd = false);

}  // namespace narrowcast::files
