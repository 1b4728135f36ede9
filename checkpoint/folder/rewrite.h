// Writes the checkpoint that a plan describes.
#pragma once

#include <functional>
#include <map>

#include "absl/time/time.h"
#include "narrowcast/checkpoint/folder/folder.h"
#include "narrowcast/checkpoint/folder/workspace.h"
#include "narrowcast/checkpoint/plan/plan.h"
#include "narrowcast/checkpoint/run/steps.h"

namespace narrowcast::checkpoint {

inline constexpr std::string_view kCardName = "README.md";

struct RewriteOptions {
  std::filesystem::path output;
  engine::Converter* converter = nullptr;  // Several threads call it, so it needs none itself.
  // Called on the calling thread, a few times a second, with the share that is done. It returns
  // false to stop the run, which can then be resumed.
  std::function<bool(double)> on_progress;
  // If not, the whole checkpoint stays in Workspace::StagingIn(output), where the caller can check
  // it. The same run again then only verifies it, and publishes it.
  bool publishes = true;
  bool syncs = true;  // If not, as for a temporary copy, a power cut may damage the weights.
  std::optional<std::string> card;  // The text of kCardName, in place of the source's.
};

struct Rewritten {
  std::map<int64_t, QuantizationError> results;  // By the step's place in its plan.
  int64_t resumed_steps = 0;
  std::string where;  // The devices' names. It is empty only if nothing has run.
  absl::Duration elapsed;
};

// Changes if the weights do, or anything that is done to them.
absl::StatusOr<std::string> Fingerprint(const Folder& source, const Plan& plan);

// Of all the files that Rewrite would write, if it were given no card.
absl::StatusOr<int64_t> OutputBytes(const Folder& source, const Plan& plan);

absl::StatusOr<Rewritten> Rewrite(const Folder& source, const Plan& plan,
                                  const RewriteOptions& options);

}  // namespace narrowcast::checkpoint
