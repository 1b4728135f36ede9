#include "narrowcast/engine/devices/open_devices.h"

#include "absl/strings/str_cat.h"
#include "narrowcast/engine/devices/cpu_device.h"
#include "narrowcast/engine/devices/cuda_device.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/kernels/spelling.h"

namespace narrowcast::engine {

absl::StatusOr<DeviceKind> ParseDeviceKind(std::string_view name) {
  return ParseChoice<DeviceKind>("device", name, {"auto", "gpu", "cpu"});
}

absl::StatusOr<DevicePlan> PlanDevices(DeviceKind kind, int lanes, int64_t max_batch_bytes) {
  // A lane spends most of its lease being filled by one core, and it takes several to fill PCIe.
  constexpr int kGpuLanes = 8;
  DevicePlan plan{.lanes = lanes, .max_batch_bytes = max_batch_bytes};
  if (kind != DeviceKind::kCpu) {
    const absl::StatusOr<int> gpus = CountCudaDevices();
    if (!gpus.ok() && kind == DeviceKind::kGpu) {
      return absl::FailedPreconditionError(
          absl::StrCat("the device is set to gpu, but there is none: ", gpus.status().message()));
    }
    plan.gpus = gpus.value_or(0);
    plan.why_not_gpu = gpus.status().message();
  }
  if (lanes == 0) plan.lanes = plan.gpus > 0 ? kGpuLanes : UsableCores();
  return plan;
}

absl::StatusOr<Devices> OpenDevices(const DevicePlan& plan) {
  Devices devices;
  if (plan.gpus == 0) devices.push_back(MakeCpuDevice(plan.lanes));
  for (int ordinal = 0; ordinal < plan.gpus; ++ordinal) {
    absl::StatusOr<std::unique_ptr<Device>> device =
        MakeCudaDevice(ordinal, plan.lanes, plan.max_batch_bytes);
    if (!device.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("cuda:", ordinal, " cannot be used: ", device.status().message(),
                       "; choose another GPU with CUDA_VISIBLE_DEVICES, or the device cpu"));
    }
    devices.push_back(*std::move(device));
  }
  return devices;
}

}  // namespace narrowcast::engine
