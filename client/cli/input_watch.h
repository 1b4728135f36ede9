// Input files are mapped, so another program can change them under a run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace narrowcast::cli {

// Has the program end with a message, and not by a signal, if it reads past a file's new end.
void ExplainTruncatedInputs();

// Notices any other change since it was made.
class InputWatch {
 public:
  explicit InputWatch(std::string path) : path_(std::move(path)), first_(StateNow()) {}

  absl::Status CheckUnchanged() const;

 private:
  using State = std::pair<uintmax_t, std::filesystem::file_time_type>;
  State StateNow() const;

  std::string path_;
  State first_;
};

}  // namespace narrowcast::cli
