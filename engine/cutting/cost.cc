#include "narrowcast/engine/cutting/cost.h"

#include <algorithm>
#include <cmath>

namespace narrowcast::engine {
namespace {

// The input, the output and the importance.
Cost OfTensors(const ScaledCast& scaled) {
  return {.per_element = (FormatOf(scaled.cast.from).bits + FormatOf(scaled.cast.to).bits) / 8.0,
          .per_column = ByteSize(DataType::kFloat32, scaled.search.window),
          .window = std::max<int64_t>(scaled.search.window, 1)};
}

}  // namespace

Cost Cost::OnLane(const Task& task, double work_per_element) {
  const ScaledCast& scaled = task.scaled;
  Cost cost = OfTensors(scaled);
  if (task.has_scales()) {
    cost.per_block = ByteSize(scaled.scale_type, 1);
    if (task.scales.zero_point != nullptr) cost.per_block += sizeof(int32_t);
    if (scaled.rule != ScaleRule::kGiven) cost.per_block += sizeof(internal::Range);
  }
  if (scaled.search.window > 0) cost.per_column += sizeof(internal::ColumnWeights);
  if (internal::HasWideWindow(scaled.search)) {
    cost.per_column = 0;  // Only the CPU's lanes take it, and their pieces share one factor.
  } else if (internal::HasFeedback(scaled.search)) {
    // The values that feedback has adjusted, and the noise of a window of at least four of them.
    cost.per_element += sizeof(float) + 1;
    cost.per_column += internal::DivideUp(sizeof(internal::WindowFactor), scaled.search.window);
  }
  cost.per_element = std::max(cost.per_element, work_per_element);
  return cost;
}

Cost Cost::OnWire(const Task& task) {
  constexpr int64_t kRangeScaleAndZeroPoint = 16;
  Cost cost = OfTensors(task.scaled);
  if (task.has_scales()) cost.per_block = kRangeScaleAndZeroPoint;
  return cost;
}

int64_t Cost::Of(const Piece& piece) const {
  return static_cast<int64_t>(std::ceil(per_element * static_cast<double>(piece.grid.elements))) +
         per_block * piece.grid.blocks +
         per_column * internal::DivideUp(piece.columns, window) * window;
}

}  // namespace narrowcast::engine
