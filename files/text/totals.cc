#include "narrowcast/files/text/totals.h"

#include <algorithm>
#include <cmath>

#include "narrowcast/files/file.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

class Totals {
 public:
  Totals(const TextTable& table, const NumberList& numbers)
      : numbers_(numbers), width_(numbers.size() / std::ssize(table.rows)) {}

  int64_t width() const { return width_; }

  // Whether `row` has the sums of the rows from `begin` to before `end`, and they are not all zero.
  bool AreSums(int64_t row, int64_t begin, int64_t end) const { return Match(row, begin, end, 1); }
  bool AreSumsOrMeans(int64_t row, int64_t begin, int64_t end) const {
    return AreSums(row, begin, end) || Match(row, begin, end, static_cast<double>(end - begin));
  }

 private:
  bool Match(int64_t row, int64_t begin, int64_t end, double divisor) const {
    // A spreadsheet saves its numbers as they are shown, which is rounded.
    constexpr double kTolerance = 1e-3;
    constexpr double kCancellation = 1e-9;
    bool nonzero = false;
    for (int64_t column = 0; column < width_; ++column) {
      double sum = 0;
      double size = 0;
      for (int64_t other = begin; other < end; ++other) {
        const double value = numbers_[other * width_ + column];
        sum += value;
        size += std::fabs(value);
      }
      const double gap = std::fabs(numbers_[row * width_ + column] * divisor - sum);
      if (!std::isfinite(gap) || gap > kTolerance * std::fabs(sum) + kCancellation * size)
        return false;
      nonzero |= sum != 0;
    }
    return nonzero;
  }

  const NumberList& numbers_;
  int64_t width_;
};

// Above the last row, such a label alone is no cause for doubt.
absl::Status RefuseSubtotals(const TextTable& table, const Totals& totals, int64_t rows) {
  int64_t group = 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (!IsLabelledAsTotals(table, table.rows[row])) continue;
    if (row == 0 ? totals.AreSumsOrMeans(0, 1, rows) : totals.AreSumsOrMeans(row, group, row)) {
      return RefuseLine(
          table.rows[row],
          absl::StrCat(Quoted(table.rows[row].text), " sums up other rows; remove it, or give ",
                       table.spell("skip_footer"), " 0 if it is data"));
    }
    group = row + 1;
  }
  return absl::OkStatus();
}

absl::Status RefuseFooter(const TextTable& table, int64_t row, std::string_view why) {
  const std::string skip = table.spell("skip_footer");
  return RefuseLine(table.rows[row],
                    absl::StrCat(Quoted(table.rows[row].text), why, "; give ", skip, " ",
                                 std::ssize(table.rows) - row, " to leave it out, or ", skip,
                                 " 0 if it is data"));
}

}  // namespace

bool IsLabelledAsTotals(const TextTable& table, const Line& line) {
  static const LazyRE2 kLabel{R"((?i)\**((grand |sub[- ]?)?totals?|sum|mean|average|avg|all):?\**)",
                              RE2::Latin1};
  return RE2::PartialMatch(line.text, *kLabel) &&
         std::ranges::any_of(SplitCells(line.text, table.delimiter),
                             [](std::string_view cell) { return RE2::FullMatch(cell, *kLabel); });
}

absl::StatusOr<int64_t> CountDataRows(const TextTable& table, const NumberList& numbers,
                                      std::vector<std::string>& notes) {
  const int64_t all = std::ssize(table.rows);
  const Totals totals(table, numbers);
  const bool has_labels = !table.columns.empty();
  int64_t rows = all;
  while (has_labels && rows > 1 && IsLabelledAsTotals(table, table.rows[rows - 1])) --rows;
  if (has_labels) ABSL_RETURN_IF_ERROR(RefuseSubtotals(table, totals, rows));
  for (int64_t row = rows; row < all; ++row) {
    if (!totals.AreSumsOrMeans(row, 0, rows)) {
      return RefuseFooter(
          table, rows,
          " is labelled as totals, but those are not the sums or the means of the rows above");
    }
    notes.push_back(absl::StrCat("left out line ", table.rows[row].number,
                                 ", which sums up the others: ", Quoted(table.rows[row].text)));
  }
  // With another label or none. In a bare matrix, or a table of a few numbers, it may be chance.
  constexpr int64_t kFewestSummed = 4;
  const int64_t last = rows - 1;
  if (rows == all && (has_labels || table.header != nullptr) && last >= (has_labels ? 2 : 3) &&
      last * totals.width() >= kFewestSummed && totals.AreSums(last, 0, last)) {
    return RefuseFooter(table, last, " has the sums of the rows above");
  }
  return rows;
}

}  // namespace narrowcast::files
