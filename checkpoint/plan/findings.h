// What a loader would make of a selection of layers.
#pragma once

#include <span>
#include <string>

#include "narrowcast/checkpoint/plan/selection.h"

namespace narrowcast::checkpoint {

struct Finding {
  Verdict verdict = Verdict::kRight;
  std::string sentence;  // Unless it is right: it names the loader and the cause.
};

Finding FindingOf(Loader loader, const Architecture& architecture, const SweepTable& table,
                  std::span<const Layer> layers);

}  // namespace narrowcast::checkpoint
