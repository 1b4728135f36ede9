// Converts on the CPU, on the thread that leases the lane.
#pragma once

#include <memory>

#include "narrowcast/server/devices/device.h"

namespace narrowcast::server {

std::unique_ptr<Lane> MakeCpuLane();
std::unique_ptr<Device> MakeCpuDevice(int lanes);

}  // namespace narrowcast::server
