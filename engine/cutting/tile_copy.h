// The memory of a tile that is narrower than its tensor, and the copies into and out of it.
#pragma once

#include <vector>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/cutting/tiling.h"

namespace narrowcast::engine {

// Only GPU memory can make its methods fail.
class TileCopy {
 public:
  // Points the output and the scales of `task`, which is for `tile`, at memory of its own.
  TileCopy(const Task& whole, const Tile& tile, Task& task);

  absl::StatusOr<TensorBytes> GatherInput() const;
  // Once the task has run.
  absl::Status ScatterResults() const;

 private:
  const Task& whole_;
  const Tile tile_;
  const int64_t row_blocks_;
  Buffer output_;
  Buffer scale_;
  std::vector<int32_t> zero_points_;
};

}  // namespace narrowcast::engine
