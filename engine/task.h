// What a device runs: a whole small tensor, or a piece of a large one, with all its memory.
#pragma once

#include <cstdint>
#include <optional>

#include "narrowcast/engine/tensor_bytes.h"
#include "narrowcast/kernels/cpu/factor.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/rules/square_sum.h"

namespace narrowcast::engine {

// The ranges that a rule has already turned into a task's scales. A server must be sent these in
// place of the scales: it refuses a NaN as a given scale, which the MX rules can compute.
struct ScaleOrigin {
  ScaleRule rule = ScaleRule::kGiven;
  const internal::Range* ranges = nullptr;  // One for each block, or null if there is no origin.
};

// It owns none of the memory that it points to.
struct Task {
  ScaledCast scaled;  // Resolved. A plain cast has a grid with no blocks.
  TensorBytes input;
  TensorBytes output;
  Scales scales;  // In host memory, and already checked.
  ScaleOrigin origin;
  const cpu::internal::Factor* factor = nullptr;  // Of a wide window, which all pieces share.
  bool report_error = false;

  // Whatever runs the task sets its counts, and any error: a device as exact sums, and a server as
  // their rounded totals.
  Counts counts;
  internal::ErrorSums error_sums;
  std::optional<QuantizationError> error;

  bool has_scales() const { return scaled.grid.blocks > 0; }
};

// From this many bytes of input and output, a task is worth a launch of its own.
inline constexpr int64_t kLargeTaskBytes = int64_t{256} << 10;

// What a task takes of a lane's buffer besides its Cost: this much for its description and for
// alignment, and then as much again for an error report or a search.
inline constexpr int64_t kTaskOverheadBytes = 1024;

}  // namespace narrowcast::engine
