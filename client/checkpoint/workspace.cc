#include "narrowcast/client/checkpoint/workspace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "narrowcast/client/checkpoint/source.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

namespace fs = std::filesystem;
using files::File;
using files::Quoted;

constexpr std::string_view kPartial = ".narrowcast-partial";
constexpr std::string_view kComplete = "complete";

absl::Status StatusOf(const std::error_code& error, std::string_view action, const fs::path& path) {
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(),
                             absl::StrCat("cannot ", action, " ", Quoted(path.string())));
}

std::vector<fs::path> NamesIn(const fs::path& folder) {
  std::vector<fs::path> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

absl::Status Occupied(const fs::path& output) {
  return absl::AlreadyExistsError(Quoted(output.string()) +
                                  " already holds files; name a new or empty folder");
}

}  // namespace

absl::Status Workspace::CheckUsable(const fs::path& output) {
  std::error_code error;
  if (fs::exists(output, error) && !fs::is_directory(output, error)) {
    return Invalid(Quoted(output.string()), " is a file, but a checkpoint needs a folder");
  }
  const std::vector<fs::path> names = NamesIn(output);
  return names.empty() || std::ranges::count(names, kPartial) > 0 ? absl::OkStatus()
                                                                  : Occupied(output);
}

absl::StatusOr<Workspace> Workspace::Open(const fs::path& output, const std::string& fingerprint) {
  NARROWCAST_RETURN_IF_ERROR(CheckUsable(output));
  std::error_code error;
  fs::create_directories(output / kPartial, error);
  NARROWCAST_RETURN_IF_ERROR(StatusOf(error, "create", output));
  absl::StatusOr<File> journal =
      File::Open(output / kPartial / "journal", O_RDWR | O_CREAT | O_APPEND);
  if (!journal.ok()) return journal.status();
  if (flock(journal->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::FailedPreconditionError("another run is writing to " + Quoted(output.string()));
  }
  Workspace workspace(output, *std::move(journal));
  NARROWCAST_RETURN_IF_ERROR(workspace.Resume(fingerprint));
  return workspace;
}

fs::path Workspace::staging() const { return output_ / kPartial / "files"; }

absl::Status Workspace::Resume(const std::string& fingerprint) {
  const absl::StatusOr<absl::Cord> bytes = journal_.ReadAt(0, journal_.size());
  if (!bytes.ok()) return bytes.status();
  std::string text(*bytes);
  text.resize(text.rfind('\n') + 1);  // The last line may have been cut short.
  std::error_code error;
  const bool same = text.starts_with(fingerprint + '\n') && fs::exists(staging(), error);
  if (!same) text.clear();
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    int64_t step = 0;
    QuantizationError result;
    if (fields.size() == 4 && absl::SimpleAtoi(fields[0], &step) &&
        absl::SimpleAtod(fields[1], &result.max_abs_error) &&
        absl::SimpleAtod(fields[2], &result.signal_energy) &&
        absl::SimpleAtod(fields[3], &result.noise_energy)) {
      earlier_[step] = result;
    }
    complete_ = complete_ || line == kComplete;
  }
  if (!complete_ && NamesIn(output_).size() > 1) return Occupied(output_);
  if (ftruncate(journal_.descriptor(), std::ssize(text)) != 0) return journal_.Error("write");
  if (same) return absl::OkStatus();
  NARROWCAST_RETURN_IF_ERROR(journal_.Sync());
  fs::remove_all(staging(), error);
  NARROWCAST_RETURN_IF_ERROR(StatusOf(error, "clear", staging()));
  return journal_.Write(absl::Cord(fingerprint + '\n'));
}

absl::StatusOr<File> Workspace::OpenFile(const fs::path& name) const {
  const fs::path path = staging() / name;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  NARROWCAST_RETURN_IF_ERROR(StatusOf(error, "create", path));
  return File::Open(path, O_WRONLY | O_CREAT);
}

absl::Status Workspace::Record(const StepResults& results) const {
  std::string lines;
  for (const auto& [step, error] : results) {
    absl::StrAppendFormat(&lines, "%d %.17g %.17g %.17g\n", step, error.max_abs_error,
                          error.signal_energy, error.noise_energy);
  }
  return journal_.Write(absl::Cord(lines));
}

absl::Status Workspace::Publish() const {
  NARROWCAST_RETURN_IF_ERROR(journal_.Write(absl::Cord(absl::StrCat(kComplete, "\n"))));
  NARROWCAST_RETURN_IF_ERROR(journal_.Sync());
  std::vector<fs::path> names = NamesIn(staging());
  std::ranges::partition(names, [](const fs::path& name) { return name != kConfigName; });
  std::error_code error;
  for (const fs::path& name : names) {
    fs::rename(staging() / name, output_ / name, error);
    NARROWCAST_RETURN_IF_ERROR(StatusOf(error, "move", staging() / name));
  }
  fs::remove_all(output_ / kPartial, error);  // On NFS the open journal may keep it, harmlessly.
  return absl::OkStatus();
}

}  // namespace narrowcast::checkpoint
