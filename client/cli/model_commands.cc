#include "narrowcast/client/cli/model_commands.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>

#include "absl/strings/str_cat.h"

namespace narrowcast::cli {

absl::Status HandOverModelCommand(int argc, char** argv) {
  if (argc < 2 || std::ranges::count(kModelCommands, argv[1], &ModelCommand::name) == 0) {
    return absl::OkStatus();
  }
  const std::string program = absl::StrCat("narrowcast-", argv[1]);
  execvp(program.c_str(), argv + 1);
  if (errno != ENOENT) return absl::ErrnoToStatus(errno, "cannot run " + program);
  return absl::NotFoundError(absl::StrCat(
      argv[1], " needs Narrowcast's Python package, and its program ", program,
      " is not on the PATH; in a clone of Narrowcast, run pip install '.[calibrate]'"));
}

}  // namespace narrowcast::cli
