// The life of the server process: flags, start-up, signals and the exit status.
#pragma once

#include "absl/functional/function_ref.h"
#include "narrowcast/engine/devices/open_devices.h"

namespace narrowcast::server {

int Run(int argc, char** argv,
        absl::FunctionRef<absl::StatusOr<engine::Devices>(const engine::DevicePlan&)> open_devices);

}  // namespace narrowcast::server
