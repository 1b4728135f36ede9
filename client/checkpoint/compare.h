// Compares the weights of two checkpoints, whatever their layouts.
#pragma once

#include <functional>
#include <vector>

#include "narrowcast/client/checkpoint/source.h"
#include "narrowcast/client/files/difference.h"
#include "narrowcast/engine/converter.h"

namespace narrowcast::checkpoint {

// In the order of their names. A quantized weight is dequantized to the type of its counterpart, or
// to float32 if that is quantized too. Stacked experts are compared one by one where they can be.
absl::StatusOr<std::vector<files::TensorComparison>> Compare(
    const Source& first, const Source& second, engine::Converter& converter,
    const std::function<void(double)>& on_progress);

}  // namespace narrowcast::checkpoint
