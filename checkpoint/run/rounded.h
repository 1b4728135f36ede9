// Stores a matrix that the plan's caller has rounded itself, as `narrowcast compress` does.
#pragma once

#include "narrowcast/checkpoint/plan/plan.h"
#include "narrowcast/checkpoint/run/piece_buffer.h"

namespace narrowcast::checkpoint {

// For one of `step.rounded`. It refuses a file that is not quantized as the step says, under
// `global_scale` if the step has one.
absl::Status StoreRounded(const Step& step, int64_t matrix, float global_scale, PieceBuffer& buffer,
                          TensorWriter& writer);

// The same for a tensor that is not quantized.
absl::Status StoreReplaced(const Step& step, TensorWriter& writer);

}  // namespace narrowcast::checkpoint
