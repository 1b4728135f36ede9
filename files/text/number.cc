#include "narrowcast/files/text/number.h"

#include <bit>
#include <cfenv>
#include <cstdlib>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

// With a decimal point, and nothing between thousands. Empty if the groups are not threes.
std::string Plain(std::string_view cell, char mark) {
  static const LazyRE2 kGrouped{"[-+]?[1-9]\\d{0,2}(?:(?:,|'|\xC2\xA0)\\d{3})+(?:\\.\\d*)?",
                                RE2::Latin1};
  std::string text(cell);
  if (mark == ',') {
    for (char& c : text) c = c == ',' ? '.' : c == '.' ? ',' : c;
  }
  if (text.find_first_of(",'\xA0") == std::string::npos) return text;
  if (!RE2::FullMatch(text, *kGrouped)) return "";
  return absl::StrReplaceAll(text, {{",", ""}, {"'", ""}, {"\u00A0", ""}});
}

double RoundedToOdd(const std::string& text) {
  std::fesetround(FE_DOWNWARD);
  const double below = std::strtod(text.c_str(), nullptr);
  std::fesetround(FE_UPWARD);
  const double above = std::strtod(text.c_str(), nullptr);
  std::fesetround(FE_TONEAREST);
  return std::bit_cast<uint64_t>(below) % 2 == 1 ? below : above;
}

}  // namespace

std::optional<TextNumber> ParseNumber(std::string_view cell, char mark, bool to_odd) {
  const std::string text = Plain(cell, mark);
  TextNumber number;
  char* end = nullptr;
  // The program never leaves the "C" locale. Unlike from_chars, this rounds 1e999 and 1e-999.
  number.value = std::strtod(text.c_str(), &end);
  if (text.empty() || end != text.c_str() + text.size()) return std::nullopt;
  if (to_odd) number.value = RoundedToOdd(text);

  std::string_view digits = text;
  number.negative = digits.front() == '-';
  if (number.negative || digits.front() == '+') digits.remove_prefix(1);
  const size_t point = digits.find('.');
  if (point != std::string_view::npos &&
      digits.find_first_not_of('0', point + 1) == std::string_view::npos) {
    digits = digits.substr(0, point);
  }
  number.is_integer = absl::SimpleAtoi(digits, &number.magnitude) &&
                      (!number.negative || number.magnitude - 1 <= INT64_MAX);
  return number;
}

}  // namespace narrowcast::files
