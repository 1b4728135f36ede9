// What GetServerInfo says of the engine, wherever that runs.
#pragma once

#include "narrowcast/engine/devices/device.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::wire {

// The version, the devices and the formats.
v1::GetServerInfoResponse DescribeEngine(const engine::Devices& devices);

}  // namespace narrowcast::wire
