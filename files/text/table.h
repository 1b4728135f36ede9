// Finds the numbers in a table: its delimiter, its header, and the columns that are wanted.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "narrowcast/files/tensor_file.h"
#include "narrowcast/files/text/lines.h"

namespace narrowcast::files {

using Cells = std::vector<std::string_view>;
using Lines = std::span<const Line>;

struct TextTable {
  // `all` is not empty. What was taken for a title, a header or an index is put in `notes`.
  static absl::StatusOr<TextTable> Find(Lines all, const TextOptions& options,
                                        std::vector<std::string>& notes);

  // Those of the wanted columns. One that the line lacks is empty.
  Cells CellsOf(const Line& line) const;

  Lines rows;
  const Line* header = nullptr;  // The last line before them, if any.
  char delimiter = 0;
  std::vector<size_t> columns;  // Empty for all.
  SpellOption spell = nullptr;
};

// INVALID_ARGUMENT, with the line's number before `why`.
absl::Status RefuseLine(const Line& line, std::string_view why);

}  // namespace narrowcast::files
