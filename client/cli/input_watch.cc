#include "narrowcast/client/cli/input_watch.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include "narrowcast/files/file.h"

namespace narrowcast::cli {

void ExplainTruncatedInputs() {
  std::ignore = std::signal(SIGBUS, [](int /*signal*/) {
    constexpr std::string_view kText =
        "narrowcast: an input was truncated while it was being read\n";
    std::ignore = write(STDERR_FILENO, kText.data(), kText.size());
    // Not 1, which compare and identify give for an answer.
    _exit(2);
  });
}

InputWatch::State InputWatch::StateNow() const {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path_, ignored)) return {};
  return {std::filesystem::file_size(path_, ignored),
          std::filesystem::last_write_time(path_, ignored)};
}

absl::Status InputWatch::CheckUnchanged() const {
  if (StateNow() == first_) return absl::OkStatus();
  return absl::DataLossError(files::Quoted(path_) + " changed while it was being read");
}

}  // namespace narrowcast::cli
