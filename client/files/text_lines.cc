#include "narrowcast/client/files/text_lines.h"

#include <iconv.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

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

}  // namespace

bool LooksLikeText(std::string_view bytes) {
  constexpr size_t kSampleBytes = 4096;
  return NormalizeText(bytes.substr(0, kSampleBytes)).ok();
}

absl::StatusOr<std::string> NormalizeText(std::string_view bytes) {
  const char* const encoding = Utf16Encoding(bytes);
  std::optional<std::string> decoded =
      encoding == nullptr ? std::string(bytes) : ToUtf8(bytes, encoding);
  if (!decoded || std::ranges::any_of(*decoded, IsControl)) {
    return absl::InvalidArgumentError(
        "it is binary, not text; if it is raw, give --input-format raw");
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
  return text;
}

std::vector<Line> ContentLines(std::string_view text, int64_t skip) {
  std::vector<Line> lines;
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (++number <= skip) continue;
    // "#N/A" and "#DIV/0!" are a spreadsheet's errors, which must be refused and not dropped.
    const size_t hash = line.find('#');
    const bool spreadsheet_error = hash != std::string_view::npos && hash + 2 < line.size() &&
                                   absl::ascii_isupper(line[hash + 1]) &&
                                   (absl::ascii_isupper(line[hash + 2]) || line[hash + 2] == '/');
    if (!spreadsheet_error) line = line.substr(0, hash);
    if (!Trim(line, " \t\"'[],;|").empty()) lines.push_back({number, line});
  }
  return lines;
}

std::vector<std::string_view> SplitCells(std::string_view line, char delimiter) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  size_t start = 0;
  for (size_t i = 0; i <= line.size(); ++i) {
    if (i < line.size() && line[i] == '"') quoted = !quoted;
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
