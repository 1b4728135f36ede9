#include "narrowcast/files/text/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/text/number.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

bool HasWords(std::string_view line) {
  return line.find_first_not_of("0123456789+-.eE,;| \t\"[]") != std::string_view::npos;
}

bool IsNumber(std::string_view cell) { return ParseNumber(cell, '.') || ParseNumber(cell, ','); }

// "1.5x" is more likely a damaged number than a heading.
bool ResemblesNumber(std::string_view cell) {
  static const LazyRE2 kStart{R"([-+(<>$#]?[.,]?\d\S*|#[A-Z]\S+|(?i:n/a|na|null|none))",
                              RE2::Latin1};
  return IsNumber(cell) || RE2::FullMatch(cell, *kStart);
}

// By the last line, which is data even if the first are not.
char FindDelimiter(Lines lines, char decimal_mark) {
  static const LazyRE2 kSpacedDecimalCommas{R"(\d,\d[^, ]* +[^, ]|[^, ] +[^, ]*\d,\d)",
                                            RE2::Latin1};
  const std::string_view last = lines.back().text;
  const auto splits = [&](char delimiter) {
    return SplitCells(last, delimiter).size() > 1 ||
           absl::StripTrailingAsciiWhitespace(last).ends_with(delimiter);
  };
  for (const char delimiter : {';', '|'}) {
    if (splits(delimiter)) return delimiter;
  }
  const bool commas_end_cells = absl::StrContains(last, ", ") || absl::StrContains(last, ",\t");
  // Tabs that pad columns are blanks. Otherwise two in a row enclose an empty cell.
  if (!commas_end_cells && SplitCells(last, '\t').size() > 1) return '\t';
  if (decimal_mark == ',' || !splits(',')) return ' ';
  return !commas_end_cells && RE2::PartialMatch(last, *kSpacedDecimalCommas) ? ' ' : ',';
}

// Prose has blanks and punctuation of its own, so this goes by what sets the most numbers apart.
char FindDelimiterBesideProse(Lines lines) {
  constexpr size_t kSampledLines = 32;
  char best = ' ';
  int64_t most = 0;
  for (const char delimiter : {'\t', ';', '|', ','}) {
    int64_t numbers = 0;
    for (const Line& line : lines.last(std::min(lines.size(), kSampledLines))) {
      numbers += std::ranges::count_if(SplitCells(line.text, delimiter), IsNumber);
    }
    if (numbers > most) best = delimiter;
    most = std::max(most, numbers);
  }
  return best;
}

// Makes the line that has this heading the table's first, since titles may stand above it.
absl::StatusOr<size_t> FindHeading(TextTable& table, std::string_view name) {
  constexpr size_t kMostTitles = 20;
  for (size_t row = 0; row < std::min(table.rows.size(), kMostTitles); ++row) {
    const Cells headings = SplitCells(table.rows[row].text, table.delimiter);
    const auto count = std::ranges::count(headings, name);
    if (count == 0) continue;
    if (count > 1) return RefuseLine(table.rows[row], "several columns are " + Quoted(name));
    table.rows = table.rows.subspan(row);
    return std::ranges::find(headings, name) - headings.begin();
  }
  return Invalid(table.spell("columns"), " names ", Quoted(name),
                 ", but there is no such heading in ", Quoted(table.rows.front().text));
}

// Headings, numbers from 1, and ranges such as 2-5 or 2-.
absl::Status PickColumns(TextTable& table, std::string_view wanted) {
  static const LazyRE2 kRange{R"((\d{1,9})(-(\d{0,9}))?)"};
  const size_t count = SplitCells(table.rows.back().text, table.delimiter).size();
  for (std::string_view entry : absl::StrSplit(wanted, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    size_t first = 0;
    std::string dash;
    std::string end;
    if (!RE2::FullMatch(entry, *kRange, &first, &dash, &end)) {
      ABSL_ASSIGN_OR_RETURN(table.columns.emplace_back(), FindHeading(table, entry));
      continue;
    }
    size_t last = first;
    if (!dash.empty() && !absl::SimpleAtoi(end, &last)) last = count;
    if (first < 1 || first > last || last > count) {
      return Invalid(table.spell("columns"), " has ", Quoted(entry), ", but the columns are 1 to ",
                     count);
    }
    for (; first <= last; ++first) table.columns.push_back(first - 1);
  }
  return absl::OkStatus();
}

// pandas heads columns that have no names with 0, 1, 2 and so on.
bool CountsFromZero(const Cells& cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != absl::StrCat(i)) return false;
  }
  return !cells.empty();
}

void TakeHeader(TextTable& table, std::vector<std::string>& notes) {
  table.header = &table.rows.front();
  table.rows = table.rows.subspan(1);
  notes.push_back(absl::StrCat("took line ", table.header->number,
                               " for a header: ", Quoted(table.header->text)));
}

// pandas writes an index as a first column with no heading.
void DropPandasIndex(TextTable& table, std::vector<std::string>& notes) {
  const Cells headings = SplitCells(table.rows.front().text, table.delimiter);
  if (table.rows.size() < 2 || headings.size() < 2 || !headings[0].empty() ||
      headings.size() != SplitCells(table.rows.back().text, table.delimiter).size()) {
    return;
  }
  const Cells rest(headings.begin() + 1, headings.end());
  if (!CountsFromZero(rest) && std::ranges::any_of(rest, ResemblesNumber)) return;
  TakeHeader(table, notes);
  if (!table.columns.empty()) return;
  for (size_t column = 1; column < headings.size(); ++column) table.columns.push_back(column);
  notes.push_back("left out column 1, which has no heading, as an index; " +
                  table.spell("columns") + " 1- keeps it");
}

absl::Status DropTitles(TextTable& table, std::vector<std::string>& notes) {
  const size_t columns = SplitCells(table.rows.back().text, table.delimiter).size();
  while (table.rows.size() > 1) {
    const Line& line = table.rows.front();
    const Cells cells = table.CellsOf(line);
    const bool full = SplitCells(line.text, table.delimiter).size() == columns;
    const auto numbers = std::ranges::count_if(cells, ResemblesNumber);
    const auto words = std::ssize(cells) - numbers - std::ranges::count(cells, "");
    // A line of numbers with another delimiter is a fault in the data, not a title.
    if (words == 0 || !HasWords(line.text)) break;
    // A word in a column that the last line has a word in too is no heading.
    const Cells last = table.CellsOf(table.rows.back());
    if (numbers > 0 && full && std::ranges::count_if(last, ResemblesNumber) == numbers) break;
    if (numbers > 0 && full) {
      return RefuseLine(line,
                        absl::StrCat(Quoted(*std::ranges::find_if_not(cells, ResemblesNumber)),
                                     " is not a number; if the line is a header, give ",
                                     table.spell("skip_lines"), " ", line.number));
    }
    TakeHeader(table, notes);
  }
  return absl::OkStatus();
}

// Empty unless they are whole numbers that rise, as years, wavelengths and columns' numbers do.
std::vector<int64_t> RisingIntegers(const Cells& cells) {
  std::vector<int64_t> numbers;
  for (const std::string_view cell : cells) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(cell, &number) || (!numbers.empty() && number <= numbers.back()))
      return {};
    numbers.push_back(number);
  }
  return numbers;
}

// Judged by the first few rows, which must have at least three cells.
bool AreMostlyFractions(const TextTable& table, Lines rows) {
  constexpr size_t kSampledRows = 32;
  int64_t cells = 0;
  int64_t fractions = 0;
  for (const Line& line : rows.first(std::min(rows.size(), kSampledRows))) {
    for (const std::string_view cell : table.CellsOf(line)) {
      ++cells;
      fractions += cell.find_first_of(".,") == std::string_view::npos ? 0 : 1;
    }
  }
  return cells > 2 && 2 * fractions > cells;
}

// A first line of numbers is most likely a header if it is unlike the rest, but it may be data.
absl::Status QuestionNumericHeader(const TextTable& table, std::vector<std::string>& notes) {
  constexpr int64_t kFirstYear = 1800;
  constexpr int64_t kLastYear = 2200;
  const Line& line = table.rows.front();
  const Cells cells = table.CellsOf(line);
  const std::vector<int64_t> numbers = RisingIntegers(cells);
  if (table.rows.size() < 2 || numbers.size() < 2) return absl::OkStatus();
  const bool pandas = CountsFromZero(cells);
  const std::string skip = table.spell("skip_lines");
  const std::string doubt = absl::StrCat(Quoted(line.text), " may be ",
                                         pandas ? "the header that pandas writes" : "a header",
                                         "; give ", skip, " ", line.number, " if so");
  if ((numbers.front() >= kFirstYear && numbers.back() <= kLastYear) ||
      (pandas && cells.size() > 2 && absl::StrContains(table.rows[1].text, '.')) ||
      AreMostlyFractions(table, table.rows.subspan(1))) {
    return RefuseLine(line,
                      absl::StrCat(doubt, ", or ", skip, " ", line.number - 1, " if it is data"));
  }
  if (pandas) notes.push_back(absl::StrCat("read line ", line.number, " as data, but ", doubt));
  return absl::OkStatus();
}

// A title above the table does not have a cell for each column.
bool HasHeadings(const TextTable& table) {
  return table.header != nullptr && SplitCells(table.header->text, table.delimiter).size() >=
                                        SplitCells(table.rows.front().text, table.delimiter).size();
}

void QuestionIdentifierColumn(const TextTable& table, std::vector<std::string>& notes) {
  static const LazyRE2 kIdentifier{R"((?i)(.*[_ ])?(id|idx|index|key)|unnamed: 0)", RE2::Latin1};
  if (table.header == nullptr || !table.columns.empty()) return;
  const Cells headings = table.CellsOf(*table.header);
  if (headings.size() > 1 && RE2::FullMatch(headings[0], *kIdentifier)) {
    notes.push_back("read the column " + Quoted(headings[0]) + " as data; " +
                    table.spell("columns") + " 2- leaves it out");
  }
}

}  // namespace

absl::StatusOr<TextTable> TextTable::Find(Lines all, const TextOptions& options,
                                          std::vector<std::string>& notes) {
  const bool has_prose =
      !options.columns.empty() && std::ranges::any_of(all, HasWords, &Line::text);
  TextTable table{.rows = all,
                  .delimiter = has_prose ? FindDelimiterBesideProse(all)
                                         : FindDelimiter(all, options.decimal_mark),
                  .spell = options.spell};
  if (!options.columns.empty()) ABSL_RETURN_IF_ERROR(PickColumns(table, options.columns));
  if (table.rows.size() < all.size()) {
    notes.push_back(absl::StrCat("left out what stands above the headings on line ",
                                 table.rows.front().number));
  }
  DropPandasIndex(table, notes);
  if (table.header == nullptr) ABSL_RETURN_IF_ERROR(DropTitles(table, notes));
  if (!HasHeadings(table) && !options.skip_lines) {
    ABSL_RETURN_IF_ERROR(QuestionNumericHeader(table, notes));
  }
  QuestionIdentifierColumn(table, notes);
  return table;
}

Cells TextTable::CellsOf(const Line& line) const {
  Cells cells = SplitCells(line.text, delimiter);
  if (columns.empty()) return cells;
  Cells picked;
  picked.reserve(columns.size());
  for (const size_t column : columns) picked.push_back(column < cells.size() ? cells[column] : "");
  return picked;
}

absl::Status RefuseLine(const Line& line, std::string_view why) {
  return Invalid("line ", line.number, ": ", why);
}

}  // namespace narrowcast::files
