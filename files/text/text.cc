// Numbers as text or CSV. Where a file can be read in two ways, it is refused and not guessed at.
#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/text/lines.h"
#include "narrowcast/files/text/number.h"
#include "narrowcast/files/text/number_list.h"
#include "narrowcast/files/text/table.h"
#include "narrowcast/files/text/totals.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

// "1,5" on every line is two integers, or one number with a decimal comma.
bool MayBeOneColumn(Lines lines) {
  static const LazyRE2 kNumber{R"(\s*[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?\s*)", RE2::Latin1};
  return std::ranges::all_of(lines,
                             [](const Line& line) { return RE2::FullMatch(line.text, *kNumber); });
}

absl::Status Ambiguous(const TextTable& table, const Line& line, std::string_view text,
                       std::string_view readings) {
  const std::string option = table.spell("decimal_mark");
  return RefuseLine(line, absl::StrCat(Quoted(text), " may be ", readings, "; give ", option,
                                       " point or ", option, " comma"));
}

// A cell that only one mark can read settles it. One that both read, such as 1,234, is safe only
// if its sign is that mark: otherwise a stray decimal would become a thousand times too large.
absl::StatusOr<char> FindDecimalMark(const TextTable& table) {
  struct Example {
    const Line* line = nullptr;
    std::string_view cell;
  };
  Example point;
  Example comma;
  Example open_point;
  Example open_comma;
  for (const Line& line : table.rows) {
    for (const std::string_view cell : table.CellsOf(line)) {
      const bool has_comma = absl::StrContains(cell, ',');
      if (!has_comma && (point.line != nullptr || !absl::StrContains(cell, '.'))) continue;
      const bool by_point = ParseNumber(cell, '.').has_value();
      const bool by_comma = ParseNumber(cell, ',').has_value();
      if (!by_point && !by_comma) continue;
      Example& example = by_point != by_comma ? (by_point ? point : comma)
                         : has_comma          ? open_comma
                                              : open_point;
      if (example.line == nullptr) example = {&line, cell};
    }
  }
  if (point.line != nullptr && comma.line != nullptr) {
    return RefuseLine(*comma.line, absl::StrCat(Quoted(comma.cell), " has a decimal comma, but ",
                                                Quoted(point.cell), " on line ", point.line->number,
                                                " has a decimal point"));
  }
  const bool commas =
      comma.line != nullptr ||
      (point.line == nullptr && open_comma.line != nullptr && table.delimiter == ';');
  const Example& open = commas ? open_point : open_comma;
  if (open.line != nullptr)
    return Ambiguous(table, *open.line, open.cell, "a fraction or thousands");
  return commas ? ',' : '.';
}

// A tensor's shape cannot be had from the lines of such text.
bool HasSeveralRows(std::string_view line) {
  static const LazyRE2 kRowsMeet{R"(\][\s,;]*\[)", RE2::Latin1};
  return absl::StrContains(line, ']') && RE2::PartialMatch(line, *kRowsMeet);
}

constexpr std::string_view kSeveralRows = "it has several rows in brackets, but is not valid JSON";

absl::Status ReadRow(const TextTable& table, const Line& line, size_t width, NumberList& numbers) {
  if (HasSeveralRows(line.text)) return Invalid(kSeveralRows);
  const Cells cells = table.CellsOf(line);
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].empty()) {
      return Invalid("cell ", 1 + (table.columns.empty() ? i : table.columns[i]),
                     " is empty; write NaN for a missing value");
    }
    if (const absl::Status status = numbers.Append(cells[i]); !status.ok()) {
      const bool may_be_labels = &line == table.rows.data() && cells.size() > 1;
      return Invalid(
          status.message(),
          may_be_labels ? "; " + table.spell("columns") + " picks those that hold numbers" : "");
    }
  }
  const size_t own =
      table.columns.empty() ? cells.size() : SplitCells(line.text, table.delimiter).size();
  // Cells that are not wanted may be missing, but one too many may have moved those that are.
  if (table.columns.empty() ? own == width : own <= width) return absl::OkStatus();
  return Invalid("it has ", own, " numbers, but line ", table.rows.front().number, " has ", width);
}

absl::StatusOr<NamedTensor> ReadRows(const TextTable& table, char mark, const TextOptions& options,
                                     std::vector<std::string>& notes) {
  NumberList numbers(mark, options);
  size_t width = SplitCells(table.rows.front().text, table.delimiter).size();
  if (!table.columns.empty() && table.header != nullptr) {
    width = std::max(width, SplitCells(table.header->text, table.delimiter).size());
  }
  for (const Line& line : table.rows) {
    const absl::Status status = ReadRow(table, line, width, numbers);
    if (status.ok()) continue;
    const bool footer = &line == &table.rows.back() && IsLabelledAsTotals(table, line);
    return RefuseLine(
        line, absl::StrCat(status.message(), footer ? "; " + table.spell("skip_footer") +
                                                          " 1 leaves out a last row of totals"
                                                    : ""));
  }
  int64_t rows = std::ssize(table.rows);
  const int64_t columns = numbers.size() / rows;
  if (!options.skip_footer) {
    ABSL_ASSIGN_OR_RETURN(rows, CountDataRows(table, numbers, notes));
  }
  const int64_t count = rows * columns;
  numbers.Truncate(count);
  return std::move(numbers).ToTensor(rows == 1 || rows == count ? Shape{count}
                                                                : Shape{rows, columns});
}

bool IsMeantAsJson(std::string_view text, const TextOptions& options) {
  return options.decimal_mark != ',' && options.columns.empty() &&
         options.skip_lines.value_or(0) == 0 && options.skip_footer.value_or(0) == 0 &&
         IsJsonArray(text);
}

}  // namespace

absl::StatusOr<NamedTensor> DecodeText(std::string_view bytes, const TextOptions& options,
                                       std::vector<std::string>& notes) {
  if (IsMeantAsJson(bytes, options)) return DecodeJsonArray(bytes, options);
  ABSL_ASSIGN_OR_RETURN(const std::string text, NormalizeText(bytes, options.spell));
  std::vector<Line> all =
      ContentLines(text, options.skip_lines.value_or(0), /*has_prose=*/!options.columns.empty());
  all.resize(all.size() - std::min<size_t>(options.skip_footer.value_or(0), all.size()));
  if (all.empty()) return Invalid("it has no numbers");
  if (const auto fence = std::ranges::find_if(all, IsFence, &Line::text); fence != all.end()) {
    return RefuseLine(*fence,
                      "it is a Markdown code fence, but there is other text outside the block; "
                      "keep only the table");
  }
  ABSL_ASSIGN_OR_RETURN(const TextTable table, TextTable::Find(all, options, notes));
  if (options.decimal_mark != 0) return ReadRows(table, options.decimal_mark, options, notes);

  const bool two_headings =
      table.header != nullptr && SplitCells(table.header->text, ',').size() == 2;
  if (table.delimiter == ',' && !two_headings && table.columns.empty() &&
      MayBeOneColumn(table.rows)) {
    return Ambiguous(table, table.rows.back(), table.rows.back().text,
                     "two numbers, or one with a decimal comma");
  }
  ABSL_ASSIGN_OR_RETURN(const char mark, FindDecimalMark(table));
  return ReadRows(table, mark, options, notes);
}

absl::StatusOr<NamedTensor> DecodeValues(const std::vector<std::string>& values,
                                         const TextOptions& options) {
  const std::string joined = absl::StrJoin(values, " ");
  if (IsMeantAsJson(joined, options)) return DecodeJsonArray(joined, options);
  if (HasSeveralRows(joined)) return Invalid(Quoted(joined), ": ", kSeveralRows);
  const bool commas = options.decimal_mark == ',';
  NumberList numbers(commas ? ',' : '.', options);
  for (const std::string& value : values) {
    for (const std::string_view run : SplitCells(value, commas ? ';' : ',')) {
      for (const std::string_view cell : SplitCells(run, ' ')) {
        const absl::Status status = numbers.Append(cell);
        if (status.ok()) continue;
        if (cell.starts_with("0x")) return status;
        return Invalid(Quoted(cell), " is neither a number nor a file");
      }
    }
  }
  const int64_t count = numbers.size();
  if (count == 0) return Invalid("no numbers were given");
  return std::move(numbers).ToTensor({count});
}

absl::Cord EncodeText(const NamedTensor& tensor, char delimiter) {
  absl::Cord packed = tensor.data;
  const char* const data = packed.Flatten().data();
  const int64_t columns = tensor.shape.size() < 2 ? 1 : tensor.shape.back();
  const int64_t elements = tensor.elements();
  std::string text;
  for (int64_t i = 0; i < elements; ++i) {
    // As numbers, so that the file can be read back.
    const bool boolean = tensor.type == DataType::kBool;
    text += boolean ? (data[i] != 0 ? "1" : "0") : ElementToString(tensor.type, data, i);
    const bool ends_row = (i + 1) % columns == 0;
    // The space keeps two columns of integers from looking like decimal commas.
    if (!ends_row && delimiter == ',' && columns == 2) {
      text += ", ";
    } else {
      text += ends_row ? '\n' : delimiter;
    }
  }
  return absl::Cord(std::move(text));
}

}  // namespace narrowcast::files
