#include "narrowcast/engine/local_converter.h"

#include <utility>

#include "narrowcast/engine/batching/batching_converter.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/devices/open_devices.h"

namespace narrowcast::engine {

absl::StatusOr<std::unique_ptr<Converter>> OpenLocalConverter(const LocalOptions& options) {
  const absl::StatusOr<DevicePlan> plan =
      PlanDevices(options.device, 0, Batcher::kDefaultBatchBytes);
  if (!plan.ok()) return plan.status();
  // The calling thread has the input in its cache, so a batcher would only slow the CPU down.
  if (plan->gpus == 0) return std::make_unique<CpuConverter>(options.cpu_threads);
  absl::StatusOr<Devices> devices = OpenDevices(*plan);
  if (!devices.ok()) return devices.status();
  return std::make_unique<BatchingConverter>(*std::move(devices));
}

}  // namespace narrowcast::engine
