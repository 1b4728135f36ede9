// Turns a text file, in the encodings that people save, into plain lines and cells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/files/file.h"

namespace narrowcast::files {

bool LooksLikeText(std::string_view bytes);

// Undoes byte order marks, UTF-16 and Windows and old Mac line ends, and makes typographic spaces
// and minus signs ASCII. It blanks out a Markdown fence that is around the whole text.
absl::StatusOr<std::string> NormalizeText(std::string_view bytes, SpellOption spell = AsMember);

// Whether it opens or closes a block of code in Markdown.
bool IsFence(std::string_view line);

struct Line {
  int64_t number = 0;  // From 1.
  std::string_view text;
};

// Without comments, and without lines that hold nothing but delimiters or a Markdown table's rule.
// In a table that has prose beside its numbers, a quoted cell may span lines, and only lines above
// the table are comments.
std::vector<Line> ContentLines(std::string_view text, int64_t skip, bool has_prose);

// A delimiter of ' ' stands for any run of blanks. The cells have no quotes, brackets or blanks
// around them, and empty ones at the end are dropped.
std::vector<std::string_view> SplitCells(std::string_view line, char delimiter);

}  // namespace narrowcast::files
