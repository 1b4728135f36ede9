// Compares the weights of two checkpoints, whatever their layouts.
#pragma once

#include <functional>
#include <vector>

#include "narrowcast/checkpoint/model/calibration.h"
#include "narrowcast/checkpoint/model/source.h"
#include "narrowcast/engine/converter.h"
#include "narrowcast/reference/difference.h"

namespace narrowcast::checkpoint {

// In the order of their names. A quantized weight is dequantized to the type of its counterpart, or
// to float32 if that is quantized too. Stacked experts are compared one by one where they can be.
// `calibration` may be null. It gives the output error of each matrix that it has moments for.
absl::StatusOr<std::vector<reference::TensorComparison>> Compare(
    const Source& first, const Source& second, const Calibration* calibration,
    engine::Converter& converter, const std::function<void(double)>& on_progress);

}  // namespace narrowcast::checkpoint
