// Converts tensors in host memory with this process's own CPU or GPUs.
#pragma once

#include <cstdint>
#include <memory>

#include "narrowcast/engine/converter.h"

namespace narrowcast::engine {

// kAuto is every GPU that the process can see, or the CPU if there is none.
enum class DeviceKind : uint8_t { kAuto, kGpu, kCpu };

struct LocalOptions {
  DeviceKind device = DeviceKind::kAuto;
  // The most that one call uses on the CPU. 0 is one for each core that the process may use.
  int cpu_threads = 0;
};

// On GPUs, concurrent calls share batches, as they do in a server.
absl::StatusOr<std::unique_ptr<Converter>> OpenLocalConverter(const LocalOptions& options = {});

}  // namespace narrowcast::engine
