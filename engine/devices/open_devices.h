// Chooses the devices that a process converts on.
#pragma once

#include <cstdint>
#include <string_view>

#include "narrowcast/engine/devices/device.h"
#include "narrowcast/engine/local_converter.h"

namespace narrowcast::engine {

absl::StatusOr<DeviceKind> ParseDeviceKind(std::string_view name);

struct DevicePlan {
  int gpus = 0;   // 0 for the CPU.
  int lanes = 0;  // For each device.
  int64_t max_batch_bytes = 0;
  std::string why_not_gpu;  // If kAuto took the CPU.
};

// Takes every GPU that the process can see. 0 `lanes` asks for the device's default.
absl::StatusOr<DevicePlan> PlanDevices(DeviceKind kind, int lanes, int64_t max_batch_bytes);

// A GPU that is there but does not work is an error, never a reason to take the CPU.
absl::StatusOr<Devices> OpenDevices(const DevicePlan& plan);

}  // namespace narrowcast::engine
