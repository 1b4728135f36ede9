// A CUDA stream with a pinned buffer and a device buffer, all made at the start.
#pragma once

#include <cstdint>
#include <memory>

#include "narrowcast/engine/devices/device.h"

namespace narrowcast::engine {

// The pinned memory that a lane takes for batches of `max_batch_bytes`. The excess is for tables.
constexpr int64_t LaneBufferBytes(int64_t max_batch_bytes) {
  return max_batch_bytes + max_batch_bytes / 8 + kLargeTaskBytes;
}

absl::StatusOr<std::unique_ptr<Lane>> MakeCudaLane(int ordinal, int64_t max_batch_bytes);

}  // namespace narrowcast::engine
