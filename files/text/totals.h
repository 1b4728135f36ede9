// Finds the rows of a table that sum up the others, as spreadsheets and pandas add them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "narrowcast/files/text/number_list.h"
#include "narrowcast/files/text/table.h"

namespace narrowcast::files {

// Whether it has a cell such as "Total" or "Mean".
bool IsLabelledAsTotals(const TextTable& table, const Line& line);

// How many of the rows, from the first, are data. `numbers` has the cells of them all. Last rows
// that are labelled as totals and do add up are left out, with a note. Where only one of the two
// holds, the table is refused: the last word of a vocabulary may well be "sum".
absl::StatusOr<int64_t> CountDataRows(const TextTable& table, const NumberList& numbers,
                                      std::vector<std::string>& notes);

}  // namespace narrowcast::files
