#include "narrowcast/engine/local_converter.h"

#include <utility>

#include "narrowcast/engine/batching/batching_converter.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {

absl::StatusOr<std::unique_ptr<Converter>> OpenLocalConverter(const LocalOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const DevicePlan plan,
                        PlanDevices(options.device, 0, Batcher::kDefaultBatchBytes));
  // The calling thread has the input in its cache, so a batcher would only slow the CPU down.
  if (plan.gpus == 0) return std::make_unique<CpuConverter>(options.cpu_threads);
  ABSL_ASSIGN_OR_RETURN(Devices devices, OpenDevices(plan));
  return std::make_unique<BatchingConverter>(std::move(devices));
}

}  // namespace narrowcast::engine
