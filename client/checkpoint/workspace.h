// Where an output folder is put together, so that an interrupted run can go on and no loader ever
// sees half a model. Not thread-safe.
//
// Files are written to OUT/.narrowcast-partial, beside a journal of the steps that have reached the
// disk. At the end they move up, with config.json last.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "narrowcast/client/files/file.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::checkpoint {

using StepResults = std::map<int64_t, QuantizationError>;  // By the step's place in its plan.

class Workspace {
 public:
  // Refuses a folder that holds anything but such a run.
  static absl::Status CheckUsable(const std::filesystem::path& output);
  // Goes on from an earlier run with the same `fingerprint`, and otherwise starts afresh.
  static absl::StatusOr<Workspace> Open(const std::filesystem::path& output,
                                        const std::string& fingerprint);

  const StepResults& earlier() const { return earlier_; }
  // The earlier run had written everything, and only Publish remains.
  bool complete() const { return complete_; }

  // Creates it, with its folders, or opens it as it was left.
  absl::StatusOr<files::File> OpenFile(const std::filesystem::path& name) const;
  // Their outputs must have been synced.
  absl::Status Record(const StepResults& results) const;
  absl::Status Publish() const;

 private:
  Workspace(std::filesystem::path output, files::File journal)
      : output_(std::move(output)), journal_(std::move(journal)) {}

  std::filesystem::path staging() const;
  absl::Status Resume(const std::string& fingerprint);

  std::filesystem::path output_;
  files::File journal_;
  StepResults earlier_;
  bool complete_ = false;
};

}  // namespace narrowcast::checkpoint
