#include "narrowcast/client/files/text.h"

#include <algorithm>
#include <bit>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "narrowcast/client/files/file.h"
#include "narrowcast/client/files/text_number.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

using Cells = std::vector<std::string_view>;
using Lines = std::span<const Line>;

template <typename... Parts>
absl::Status Refuse(const Line& line, const Parts&... parts) {
  return Invalid("line ", line.number, ": ", parts...);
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

// Drops the title and header lines.
absl::StatusOr<Lines> DataLines(Lines lines, char delimiter, std::vector<std::string>& notes) {
  const size_t columns = SplitCells(lines.back().text, delimiter).size();
  for (; lines.size() > 1; lines = lines.subspan(1)) {
    const Line& line = lines.front();
    const Cells cells = SplitCells(line.text, delimiter);
    const auto numbers = std::ranges::count_if(cells, ResemblesNumber);
    const auto words = std::ssize(cells) - numbers - std::ranges::count(cells, "");
    // A line of numbers with another delimiter is a fault in the data, not a title.
    const bool numeric =
        line.text.find_first_not_of("0123456789+-.eE,;| \t\"[]") == std::string_view::npos;
    if (words == 0 || numeric) break;
    if (numbers > 0 && cells.size() == columns) {
      return Refuse(line, Quoted(*std::ranges::find_if_not(cells, ResemblesNumber)),
                    " is not a number; if the line is a header, give --skip-lines ", line.number);
    }
    notes.push_back(absl::StrCat("took line ", line.number, " for a header: ", Quoted(line.text)));
  }
  return lines;
}

// "1,5" on every line is two integers, or one number with a decimal comma.
bool MayBeOneColumn(Lines lines) {
  static const LazyRE2 kNumber{R"(\s*[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?\s*)", RE2::Latin1};
  return std::ranges::all_of(lines,
                             [](const Line& line) { return RE2::FullMatch(line.text, *kNumber); });
}

absl::Status Ambiguous(const Line& line, std::string_view text, std::string_view readings) {
  return Refuse(line, Quoted(text), " may be ", readings,
                "; give --decimal point or --decimal comma");
}

// A cell that only one mark can read settles it. One that both read, such as 1,234, is safe only
// if its sign is that mark: otherwise a stray decimal would become a thousand times too large.
absl::StatusOr<char> FindDecimalMark(Lines lines, char delimiter) {
  struct Example {
    const Line* line = nullptr;
    std::string_view cell;
  };
  Example point;
  Example comma;
  Example open_point;
  Example open_comma;
  for (const Line& line : lines) {
    for (const std::string_view cell : SplitCells(line.text, delimiter)) {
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
    return Refuse(*comma.line, Quoted(comma.cell), " has a decimal comma, but ", Quoted(point.cell),
                  " on line ", point.line->number, " has a decimal point");
  }
  const bool commas = comma.line != nullptr ||
                      (point.line == nullptr && open_comma.line != nullptr && delimiter == ';');
  const Example& open = commas ? open_point : open_comma;
  if (open.line != nullptr) return Ambiguous(*open.line, open.cell, "a fraction or thousands");
  return commas ? ',' : '.';
}

class NumberList {
 public:
  NumberList(char mark, bool to_odd) : mark_(mark), to_odd_(to_odd) {}

  bool Append(std::string_view cell) {
    const std::optional<TextNumber> number = ParseNumber(cell, mark_, to_odd_);
    if (!number) return false;
    numbers_.push_back(*number);
    fits_int64_ =
        fits_int64_ && number->is_integer && (number->negative || number->magnitude <= INT64_MAX);
    fits_uint64_ = fits_uint64_ && number->is_integer && !number->negative;
    return true;
  }

  int64_t size() const { return std::ssize(numbers_); }

  NamedTensor ToTensor(Shape shape) const {
    using enum DataType;
    NamedTensor tensor{.type = fits_int64_    ? kInt64
                               : fits_uint64_ ? kUint64
                                              : kFloat64,
                       .shape = std::move(shape)};
    std::vector<uint64_t> codes;
    for (const TextNumber& number : numbers_) {
      const uint64_t integer = number.negative ? -number.magnitude : number.magnitude;
      const bool needs_all_bits =
          number.is_integer &&
          std::bit_width(number.magnitude) - std::countr_zero(number.magnitude) > 53;
      if (tensor.type == kFloat64 && needs_all_bits) {
        tensor.exact_integers.push_back(
            {std::ssize(codes), number.negative ? kInt64 : kUint64, integer});
      }
      codes.push_back(tensor.type != kFloat64
                          ? integer
                          : std::bit_cast<uint64_t>(needs_all_bits ? 1.0 : number.value));
    }
    tensor.data = std::string_view(reinterpret_cast<const char*>(codes.data()),
                                   codes.size() * sizeof(uint64_t));
    return tensor;
  }

 private:
  char mark_;
  bool to_odd_;
  std::vector<TextNumber> numbers_;
  bool fits_int64_ = true;
  bool fits_uint64_ = true;
};

absl::StatusOr<NamedTensor> ReadRows(Lines lines, char delimiter, NumberList numbers) {
  const int64_t columns = std::ssize(SplitCells(lines.front().text, delimiter));
  for (const Line& line : lines) {
    const Cells cells = SplitCells(line.text, delimiter);
    for (size_t i = 0; i < cells.size(); ++i) {
      if (cells[i].empty())
        return Refuse(line, "cell ", i + 1, " is empty; write NaN for a missing value");
      if (!numbers.Append(cells[i])) return Refuse(line, Quoted(cells[i]), " is not a number");
    }
    if (std::ssize(cells) != columns) {
      return Refuse(line, "it has ", cells.size(), " numbers, but line ", lines.front().number,
                    " has ", columns);
    }
  }
  const int64_t rows = std::ssize(lines);
  return numbers.ToTensor(rows == 1 || columns == 1 ? Shape{numbers.size()} : Shape{rows, columns});
}

}  // namespace

absl::StatusOr<NamedTensor> DecodeText(std::string_view bytes, const TextOptions& options,
                                       std::vector<std::string>& notes) {
  const absl::StatusOr<std::string> text = NormalizeText(bytes);
  if (!text.ok()) return text.status();
  const std::vector<Line> all = ContentLines(*text, options.skip_lines);
  if (all.empty()) return Invalid("it has no numbers");
  const char delimiter = FindDelimiter(all, options.decimal_mark);
  const absl::StatusOr<Lines> lines = DataLines(all, delimiter, notes);
  if (!lines.ok()) return lines.status();
  if (options.decimal_mark != 0) {
    return ReadRows(*lines, delimiter, {options.decimal_mark, options.to_odd});
  }

  const size_t headers = all.size() - lines->size();
  const bool two_headings = headers > 0 && SplitCells(all[headers - 1].text, ',').size() == 2;
  if (delimiter == ',' && !two_headings && MayBeOneColumn(*lines)) {
    return Ambiguous(lines->back(), lines->back().text, "two numbers, or one with a decimal comma");
  }
  const absl::StatusOr<char> mark = FindDecimalMark(*lines, delimiter);
  return mark.ok() ? ReadRows(*lines, delimiter, {*mark, options.to_odd}) : mark.status();
}

absl::StatusOr<NamedTensor> DecodeValues(const std::vector<std::string>& values,
                                         const TextOptions& options) {
  const bool commas = options.decimal_mark == ',';
  NumberList numbers(commas ? ',' : '.', options.to_odd);
  for (const std::string& value : values) {
    for (const std::string_view run : SplitCells(value, commas ? ';' : ',')) {
      for (const std::string_view cell : SplitCells(run, ' ')) {
        if (!numbers.Append(cell)) {
          return Invalid(Quoted(cell), " is neither a number nor a file");
        }
      }
    }
  }
  if (numbers.size() == 0) return Invalid("no numbers were given");
  return numbers.ToTensor({numbers.size()});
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
