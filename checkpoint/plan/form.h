// The rule for checkpoints: no loader that we name may load one and compute something else.
//
// A form is written if it is right in every loader, or right in one while the other rejects it. Any
// other is refused, with options that would work. The user may name the loaders that count.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "narrowcast/checkpoint/plan/selection.h"

namespace narrowcast::checkpoint {

// The model that is to be quantized, and what is known of it.
struct Subject {
  const Weights& weights;
  const files::Json& config;
  const Architecture& architecture;
  const SweepTable& table;
};

struct Form {
  Selection selection;          // Its notes name each loader that it is not for.
  std::vector<Loader> loaders;  // Those that it is for.
  bool untested = false;        // In one of those.
  bool misread_by_transformers = false;
};

// How the user would give these options, on one line.
using SpellOptions = std::function<std::string(const QuantizeOptions&)>;

absl::StatusOr<Form> ChooseForm(const Subject& subject, const QuantizeOptions& options,
                                const SpellOptions& spell);

}  // namespace narrowcast::checkpoint
