// The unit of work that a device runs: a whole small tensor, or a piece of a large one.
#pragma once

#include <cstdint>

#include "narrowcast/kernels/scale_rule.h"
#include "narrowcast/server/devices/tensor_bytes.h"

namespace narrowcast::server {

struct Task {
  ScaledCast scaled;  // Resolved. A plain cast has a grid with no blocks.
  TensorBytes input;
  TensorBytes output;
  Scales scales;  // In host memory, and already checked.
  Counts counts;  // Set by the lane.

  bool has_scales() const { return scaled.grid.blocks > 0; }
};

// From this many bytes of input and output, a task is worth a launch of its own.
inline constexpr int64_t kLargeTaskBytes = int64_t{256} << 10;

// What a task takes of a lane's buffer besides its input and output: this much for its
// description and for alignment, and BytesPerBlock for each block.
inline constexpr int64_t kTaskOverheadBytes = 1024;

inline int64_t BytesPerBlock(const Task& task) {
  if (!task.has_scales()) return 0;
  return ByteSize(task.scaled.scale_type, 1) +
         (task.scales.zero_point == nullptr ? 0 : int64_t{sizeof(int32_t)}) +
         (task.scaled.rule == ScaleRule::kGiven ? 0 : int64_t{sizeof(internal::Range)});
}

}  // namespace narrowcast::server
