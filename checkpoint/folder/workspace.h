// Where an output folder is put together, so that an interrupted run can go on and no loader ever
// sees half a model. Its const methods are thread-safe, but for Record and Publish.
//
// Files are written to OUT/.narrowcast-partial, beside a journal. At the end they move up, with
// config.json last. A run that was interrupted while it moved them has them moved back, so every
// run starts with all its files staged, and checks whatever it keeps of them.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "narrowcast/checkpoint/folder/journal.h"
#include "narrowcast/files/file.h"

namespace narrowcast::checkpoint {

// The caller may keep work of its own in there. It goes once the output is published.
inline constexpr std::string_view kPartialFolder = ".narrowcast-partial";

class Workspace {
 public:
  // Refuses a folder that holds anything but such a run, and a name that promises a file.
  static absl::Status CheckUsable(const std::filesystem::path& output);
  // Goes on from an earlier run with the same `fingerprint`, and otherwise starts afresh. `names`
  // are the files that the output is to have, relative to its folder.
  static absl::StatusOr<Workspace> Open(const std::filesystem::path& output,
                                        const std::string& fingerprint,
                                        std::set<std::filesystem::path> names);

  // Where the files lie until they are published.
  static std::filesystem::path StagingIn(const std::filesystem::path& output) {
    return output / kPartialFolder / "files";
  }

  const JournalEntries& earlier() const { return earlier_; }

  // Creates it, with its folders, or opens it as it was left.
  absl::StatusOr<files::File> OpenFile(const std::filesystem::path& name) const;
  absl::Status Record(const JournalEntries& entries) const;
  // Every file must have been synced.
  absl::Status Publish() const;

 private:
  Workspace(std::filesystem::path output, files::File journal,
            std::set<std::filesystem::path> names)
      : output_(std::move(output)), journal_(std::move(journal)), names_(std::move(names)) {}

  std::filesystem::path staging() const { return StagingIn(output_); }
  absl::Status Resume(const std::string& fingerprint);
  absl::Status TakeBackPublished() const;

  std::filesystem::path output_;
  files::File journal_;
  std::set<std::filesystem::path> names_;
  JournalEntries earlier_;
};

}  // namespace narrowcast::checkpoint
