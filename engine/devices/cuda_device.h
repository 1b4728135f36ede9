// A GPU with its pool of streams.
#pragma once

#include <cstdint>
#include <memory>

#include "narrowcast/engine/devices/device.h"

namespace narrowcast::engine {

// At least 1, or else the reason that the process sees no GPU.
absl::StatusOr<int> CountCudaDevices();

absl::StatusOr<std::unique_ptr<Lane>> MakeCudaLane(int ordinal, int64_t max_batch_bytes);
absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice(int ordinal, int lanes,
                                                       int64_t max_batch_bytes);

}  // namespace narrowcast::engine
