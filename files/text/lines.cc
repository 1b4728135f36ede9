#include "narrowcast/files/text/lines.h"

#include <iconv.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

constexpr std::string_view kPadding = " \t\"'[]";

std::string_view Trim(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

// Null if the text is not UTF-16. Its first character is a byte order mark, or else ASCII.
const char* Utf16Encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return "UTF-16LE";
  return bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0) ? "UTF-16BE" : nullptr;
}

std::optional<std::string> ToUtf8(std::string_view bytes, const char* encoding) {
  const std::unique_ptr<void, decltype(&iconv_close)> converter(iconv_open("UTF-8", encoding),
                                                                iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char* input = const_cast<char*>(bytes.data());
  char* output = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (iconv(converter.get(), &input, &unread, &output, &room) != 0) return std::nullopt;
  text.resize(text.size() - room);
  return text;
}

bool IsControl(char c) {
  return static_cast<uint8_t>(c) < ' ' &&
         std::string_view("\t\n\r\f\x1A").find(c) == std::string_view::npos;
}

// "#N/A" and "#DIV/0!" are a spreadsheet's errors, which must be refused and not dropped.
std::string_view WithoutComment(std::string_view line) {
  const size_t hash = line.find('#');
  const bool spreadsheet_error = hash != std::string_view::npos && hash + 2 < line.size() &&
                                 absl::ascii_isupper(line[hash + 1]) &&
                                 (absl::ascii_isupper(line[hash + 2]) || line[hash + 2] == '/');
  return spreadsheet_error ? line : line.substr(0, hash);
}

// It goes on past a line's end only in a cell that is quoted exactly as RFC 4180 says, so that a
// stray quote does not swallow rows.
std::string_view FirstRecord(std::string_view text) {
  static const LazyRE2 kRecord{
      R"((?m)(?:"(?:[^"]|"")*"|[^,;|\t\n]*)(?:[,;|\t](?:"(?:[^"]|"")*"|[^,;|\t\n]*))*$)",
      RE2::Latin1};
  std::string_view rest = text;
  RE2::Consume(&rest, *kRecord);
  return text.substr(0, text.size() - rest.size());
}

// The lines keep their numbers. The closing fence may be missing, as it is from a file's start.
void BlankOuterFence(std::string& text) {
  const std::string_view body = Trim(text, " \t\n");
  const std::string_view first = body.substr(0, body.find('\n'));
  if (!IsFence(first)) return;
  for (const std::string_view line : {first, body.substr(body.rfind('\n') + 1)}) {
    if (IsFence(line)) std::fill_n(text.begin() + (line.data() - text.data()), line.size(), ' ');
  }
}

// Such as "|---|:--:|".
bool IsTableRule(std::string_view line) {
  return line.find_first_not_of("|-: \t") == std::string_view::npos &&
         absl::StrContains(line, '|') && absl::StrContains(line, "--");
}

}  // namespace

bool IsFence(std::string_view line) {
  static const LazyRE2 kFence{R"(\s*(```+|~~~+)\s*[\w-]*\s*)", RE2::Latin1};
  return line.find_first_of("`~") != std::string_view::npos && RE2::FullMatch(line, *kFence);
}

bool LooksLikeText(std::string_view bytes) {
  constexpr size_t kSampleBytes = 4096;
  return NormalizeText(bytes.substr(0, kSampleBytes)).ok();
}

absl::StatusOr<std::string> NormalizeText(std::string_view bytes, SpellOption spell) {
  const char* const encoding = Utf16Encoding(bytes);
  std::optional<std::string> decoded =
      encoding == nullptr ? std::string(bytes) : ToUtf8(bytes, encoding);
  if (!decoded || std::ranges::any_of(*decoded, IsControl)) {
    return absl::InvalidArgumentError("it is binary, not text; if it is raw, give " +
                                      spell("format") + " raw");
  }
  std::string text = *std::move(decoded);
  // A space that does not break is one between thousands, so it must not split a cell.
  absl::StrReplaceAll({{"\r\n", "\n"},
                       {"\r", "\n"},
                       {"\f", " "},
                       {"\x1A", ""},
                       {"\uFEFF", ""},
                       {"\u200B", ""},
                       {"\u2212", "-"},
                       {"\u202F", "\u00A0"}},
                      &text);
  for (size_t at = 0; (at = text.find("\u00A0", at)) != std::string::npos; ++at) {
    const bool inside =
        at > 0 && absl::ascii_isdigit(text[at - 1]) && absl::ascii_isdigit(text[at + 2]);
    if (!inside) text.replace(at, 2, "  ");
  }
  BlankOuterFence(text);
  return text;
}

std::vector<Line> ContentLines(std::string_view text, int64_t skip, bool has_prose) {
  std::vector<Line> lines;
  for (int64_t number = 1; !text.empty();) {
    const bool preamble = number <= skip || (lines.empty() && text.starts_with("# "));
    const bool prose = has_prose && !preamble;
    const std::string_view line = prose ? FirstRecord(text) : text.substr(0, text.find('\n'));
    const std::string_view content = prose ? line : WithoutComment(line);
    if (number > skip && !Trim(content, " \t\"'[],;|").empty() && !IsTableRule(content))
      lines.push_back({number, content});
    number += 1 + std::ranges::count(line, '\n');
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return lines;
}

std::vector<std::string_view> SplitCells(std::string_view line, char delimiter) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  size_t start = 0;
  for (size_t i = 0; i <= line.size(); ++i) {
    if (i < line.size() && line[i] == '"') {
      // In a cell that does not start with one, a quote is just a character.
      quoted = !quoted && line[line.find_first_not_of(" \t[", start)] == '"';
    }
    const bool splits =
        i == line.size() ||
        (!quoted && (line[i] == delimiter || (delimiter == ' ' && line[i] == '\t')));
    if (!splits) continue;
    const std::string_view cell = Trim(line.substr(start, i - start), kPadding);
    if (!cell.empty() || delimiter != ' ') cells.push_back(cell);
    start = i + 1;
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace narrowcast::files
