// The server's command line.
#pragma once

#include "absl/status/statusor.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/server/log/log.h"
#include "narrowcast/server/options.h"

namespace narrowcast::server {

struct CommandLine {
  Options options;  // Not yet resolved, since that depends on the devices.
  engine::DeviceKind device = engine::DeviceKind::kAuto;
  int streams = 0;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
};

// Exits for --help, --version, and a flag that is unknown or cannot be parsed.
absl::StatusOr<CommandLine> ParseCommandLine(int argc, char** argv);

}  // namespace narrowcast::server
