// What a run did or would do, for the CLI and Python to report.
#pragma once

#include "narrowcast/checkpoint/folder/rewrite.h"

namespace narrowcast::checkpoint {

struct Summary {
  const Folder& source;
  const Plan& plan;
  Rewritten rewritten;
};

// The bytes that a step reads and writes. Steps that share a stored tensor each count their share.
struct StepSize {
  explicit StepSize(const Step& step);

  double before = 0;
  int64_t after = 0;
};

// The weight's name without ".weight".
std::string_view LayerName(const Step& step);

files::Json ToJson(const Summary& summary);

}  // namespace narrowcast::checkpoint
