#include "narrowcast/kernels/spelling.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace narrowcast {
namespace {

std::string WithoutSeparators(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", ""}, {"-", ""}});
}

// The fewest insertions, deletions, replacements and swaps of neighbours that turn one into the
// other.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::array<std::vector<size_t>, 3> rows;
  rows.fill(std::vector<size_t>(b.size() + 1));
  auto& [older, last, row] = rows;
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::ranges::rotate(rows, rows.begin() + 1);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string_view ClosestName(std::string_view typed, std::span<const std::string_view> names) {
  constexpr size_t kLongestName = 64;
  constexpr size_t kShortestStart = 3;
  if (typed.size() > kLongestName) return {};
  const std::string word = WithoutSeparators(typed);
  const size_t most_slips = (word.size() + 1) / 3;
  std::string_view closest;
  size_t least = kLongestName;
  for (const std::string_view name : names) {
    const std::string known = WithoutSeparators(name);
    // A name's start counts as half a slip, so that "int4" suggests a scheme of 4 bits and not
    // "int8".
    const bool starts = word.size() >= kShortestStart && known.starts_with(word);
    const size_t slips = EditDistance(word, known);
    if (!starts && slips > most_slips) continue;
    const size_t distance = starts ? std::min<size_t>(2 * slips, 1) : 2 * slips;
    if (distance < least) closest = name;
    least = std::min(least, distance);
  }
  return closest;
}

}  // namespace

std::string DidYouMean(std::string_view typed, std::span<const std::string_view> names) {
  const std::string_view closest = ClosestName(typed, names);
  return closest.empty() ? "" : absl::StrCat("; did you mean '", closest, "'?");
}

absl::StatusOr<size_t> FindChoice(std::string_view noun, std::string_view typed,
                                  absl::Span<const std::string_view> names) {
  const std::string dashed = absl::StrReplaceAll(typed, {{"_", "-"}});
  for (size_t place = 0; place < names.size(); ++place) {
    if (absl::EqualsIgnoreCase(names[place], dashed)) return place;
  }
  return Invalid(noun, " '", absl::CHexEscape(typed), "' is unknown; use ",
                 absl::StrJoin(names.first(names.size() - 1), ", "), " or ", names.back(),
                 DidYouMean(typed, names));
}

}  // namespace narrowcast
