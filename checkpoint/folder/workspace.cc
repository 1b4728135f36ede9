#include "narrowcast/checkpoint/folder/workspace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "narrowcast/checkpoint/folder/folder.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

namespace fs = std::filesystem;
using files::File;
using files::Quoted;

constexpr std::string_view kPublishing = "publishing\n";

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

absl::Status Move(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_directories(to.parent_path(), error);
  if (!error) fs::rename(from, to, error);
  return StatusOf(error, "move", from);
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
  static const LazyRE2 kFileName{
      R"((?is).*\.(gguf|ggml|safetensors|onnx|bin|pt|pth|ckpt|h5|tflite|engine|npy|npz|json|zip|tar|t?gz|xz|zst))"};
  if (!fs::exists(output, error) && RE2::FullMatch(output.filename().string(), *kFileName)) {
    return Invalid(Quoted(output.string()), " names a ", output.extension().string(),
                   " file, but a checkpoint is written as a folder of safetensors; name a folder");
  }
  const std::vector<fs::path> names = NamesIn(output);
  return names.empty() || std::ranges::count(names, kPartialFolder) > 0 ? absl::OkStatus()
                                                                        : Occupied(output);
}

absl::StatusOr<Workspace> Workspace::Open(const fs::path& output, const std::string& fingerprint,
                                          std::set<fs::path> names) {
  ABSL_RETURN_IF_ERROR(CheckUsable(output));
  std::error_code error;
  fs::create_directories(output / kPartialFolder, error);
  ABSL_RETURN_IF_ERROR(StatusOf(error, "create", output));
  ABSL_ASSIGN_OR_RETURN(
      File journal, File::Open(output / kPartialFolder / "journal", O_RDWR | O_CREAT | O_APPEND));
  if (flock(journal.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::FailedPreconditionError("another run is writing to " + Quoted(output.string()));
  }
  Workspace workspace(output, std::move(journal), std::move(names));
  ABSL_RETURN_IF_ERROR(workspace.Resume(fingerprint));
  return workspace;
}

absl::Status Workspace::Resume(const std::string& fingerprint) {
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, journal_.ReadAt(0, journal_.size()));
  std::string text(bytes);
  text.resize(text.rfind('\n') + 1);  // The last line may have been cut short.
  const bool same = text.starts_with(fingerprint + '\n');
  if (!same) text.clear();
  earlier_ = ParseEntries(text);
  if (absl::StrContains(text, kPublishing)) ABSL_RETURN_IF_ERROR(TakeBackPublished());
  if (NamesIn(output_).size() > 1) return Occupied(output_);
  if (ftruncate(journal_.descriptor(), std::ssize(text)) != 0) return journal_.Error("write");
  if (same) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(journal_.Sync());
  std::error_code error;
  fs::remove_all(staging(), error);
  ABSL_RETURN_IF_ERROR(StatusOf(error, "clear", staging()));
  return journal_.Write(absl::Cord(fingerprint + '\n'));
}

// The config goes first, so that what is left is never taken for a model.
absl::Status Workspace::TakeBackPublished() const {
  std::vector<fs::path> names(names_.begin(), names_.end());
  std::ranges::partition(names, [](const fs::path& name) { return name == kConfigName; });
  for (const fs::path& name : names) {
    std::error_code ignored;
    if (fs::exists(output_ / name, ignored)) {
      ABSL_RETURN_IF_ERROR(Move(output_ / name, staging() / name));
    }
    // Only a folder that is now empty goes.
    fs::path folder = name.parent_path();
    while (!folder.empty() && rmdir((output_ / folder).c_str()) == 0) folder = folder.parent_path();
  }
  return absl::OkStatus();
}

absl::StatusOr<File> Workspace::OpenFile(const fs::path& name) const {
  const fs::path path = staging() / name;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  ABSL_RETURN_IF_ERROR(StatusOf(error, "create", path));
  return File::Open(path, O_RDWR | O_CREAT);
}

absl::Status Workspace::Record(const JournalEntries& entries) const {
  return journal_.Write(absl::Cord(FormatEntries(entries)));
}

absl::Status Workspace::Publish() const {
  ABSL_RETURN_IF_ERROR(journal_.Write(absl::Cord(kPublishing)));
  ABSL_RETURN_IF_ERROR(journal_.Sync());
  std::vector<fs::path> names(names_.begin(), names_.end());
  std::ranges::partition(names, [](const fs::path& name) { return name != kConfigName; });
  for (const fs::path& name : names) {
    ABSL_RETURN_IF_ERROR(Move(staging() / name, output_ / name));
  }
  std::error_code error;
  fs::remove_all(output_ / kPartialFolder,
                 error);  // On NFS the open journal may keep it, harmlessly.
  return absl::OkStatus();
}

}  // namespace narrowcast::checkpoint
