// Converts on the CPU, on the thread that leases the lane.
#pragma once

#include <memory>

#include "narrowcast/engine/devices/device.h"

namespace narrowcast::engine {

// As Device::WorkPerElement.
double CpuWorkPerElement(const ScaledCast& scaled);

std::unique_ptr<Lane> MakeCpuLane();
std::unique_ptr<Device> MakeCpuDevice(int lanes);

}  // namespace narrowcast::engine
