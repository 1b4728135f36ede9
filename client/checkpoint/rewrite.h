// Writes the checkpoint that a plan describes.
#pragma once

#include <functional>

#include "narrowcast/client/checkpoint/plan.h"
#include "narrowcast/client/checkpoint/steps.h"
#include "narrowcast/client/checkpoint/workspace.h"

namespace narrowcast::checkpoint {

struct RewriteOptions {
  std::filesystem::path output;
  int threads = 1;
  engine::Converter* converter = nullptr;  // All the threads call it.
  // Called on the calling thread, a few times a second, with the share that is done.
  std::function<void(double)> on_progress;
};

struct Rewritten {
  StepResults results;
  int64_t resumed_steps = 0;
};

absl::StatusOr<Rewritten> Rewrite(const Source& source, Plan plan, const RewriteOptions& options);

}  // namespace narrowcast::checkpoint
