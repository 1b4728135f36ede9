// What a device runs: a whole small tensor, or a piece of a large one, with all its memory.
#pragma once

#include <cstdint>
#include <optional>

#include "narrowcast/engine/tensor_bytes.h"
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

// What a task takes of a lane's buffer besides its input and output: this much for its
// description and for alignment, and then as much again for an error report or a search,
// BytesPerBlock for each block, and what a search takes for each element and column.
inline constexpr int64_t kTaskOverheadBytes = 1024;

inline int64_t BytesPerBlock(const Task& task) {
  if (!task.has_scales()) return 0;
  return ByteSize(task.scaled.scale_type, 1) +
         (task.scales.zero_point == nullptr ? 0 : int64_t{sizeof(int32_t)}) +
         (task.scaled.rule == ScaleRule::kGiven ? 0 : int64_t{sizeof(internal::Range)});
}

// The values that feedback has adjusted, and the noise of a window of at least four of them.
inline int64_t SearchBytesPerElement(const Search& search) {
  return internal::HasFeedback(search) ? sizeof(float) + 1 : 0;
}

// The importance, and what the kernels make of it.
inline int64_t SearchBytesPerColumn(const Search& search) {
  if (search.window == 0) return 0;
  return search.window * int64_t{sizeof(float)} + int64_t{sizeof(internal::ColumnWeights)} +
         (internal::HasFeedback(search)
              ? internal::DivideUp(sizeof(internal::WindowFactor), search.window)
              : 0);
}

// Of the input and the output together.
inline double BytesPerElement(const Cast& cast) {
  return (FormatOf(cast.from).bits + FormatOf(cast.to).bits) / 8.0;
}

}  // namespace narrowcast::engine
