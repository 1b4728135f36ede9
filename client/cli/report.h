// What the commands print for people.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "narrowcast/files/json.h"

namespace narrowcast::cli {

using Table = std::vector<std::vector<std::string>>;

// In aligned columns. Cells are made safe for a terminal.
void PrintTable(std::ostream& out, const Table& table);

// On standard output, and in ASCII, which is safe for a terminal.
void PrintJson(const files::Json& json);

// Such as "269.1 MB".
std::string HumanBytes(int64_t bytes);

// On standard error, and only if that is a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar();

  void Show(double share);

 private:
  struct Bar;
  std::unique_ptr<Bar> bar_;
};

}  // namespace narrowcast::cli
