// Turns what a caller has measured by running the model into a plan's scales for run time.
#pragma once

#include <span>
#include <vector>

#include "narrowcast/checkpoint/plan/plan.h"

namespace narrowcast::checkpoint {

// Gives 4-bit activations to the NVFP4 layers whose inputs were measured, and returns the steps
// that write their scales. Layers that a loader joins get them only together, and share one scale.
absl::StatusOr<std::vector<Step>> QuantizeInputs(const Architecture& architecture,
                                                 const QuantizeOptions& options,
                                                 std::span<Layer> layers,
                                                 std::vector<std::string>& notes);

// The steps that write the scales of an FP8 cache.
absl::StatusOr<std::vector<Step>> QuantizeCache(const Weights& weights,
                                                const QuantizeOptions& options);

}  // namespace narrowcast::checkpoint
