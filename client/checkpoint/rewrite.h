// Writes the checkpoint that a plan describes.
#pragma once

#include <functional>
#include <map>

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
  std::map<int64_t, QuantizationError> results;  // By the step's place in its plan.
  int64_t resumed_steps = 0;
};

absl::StatusOr<Rewritten> Rewrite(const Source& source, Plan plan, const RewriteOptions& options);

}  // namespace narrowcast::checkpoint
