// A server's settings. Each is the flag of the same name, which docs/operations.md explains.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/engine/process_limits.h"

namespace narrowcast::server {

// What a message may hold besides tensor data.
inline constexpr int64_t kMessageSlackBytes = 64 * kKiB;
// A call's metadata, as HTTP/2 counts it: names, values, and 32 bytes for each entry.
inline constexpr int64_t kMostMetadataBytes = 16 * kKiB;

enum class Transport : uint8_t {
  kNative,  // The sockets of server/transport/. The program must have installed its event engine.
  kGrpc,
};

struct Options {
  std::vector<std::string> listen;
  std::string metrics_listen;
  std::string health_listen;
  Transport transport = Transport::kGrpc;  // The flag's default is kNative.

  int64_t max_message_bytes = 0;  // For these two, 0 asks for a default that fits the machine.
  int64_t max_inflight_bytes = 0;
  int64_t max_queued_calls = 1024;
  int64_t max_batch_bytes = 4 * kMiB;
  absl::Duration max_batch_delay;

  absl::Duration transfer_timeout = absl::Seconds(30);
  absl::Duration slow_call_threshold = absl::Seconds(1);
  absl::Duration launch_timeout = absl::Seconds(30);
  absl::Duration max_connection_age;
  absl::Duration drain_delay;
  absl::Duration shutdown_timeout = absl::Seconds(20);

  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  absl::Duration tls_reload_interval = absl::Seconds(60);

  std::string region_dir;
  int64_t max_regions = 64;
  int64_t max_region_bytes = 16 * kGiB;
};

// Fills in the defaults that depend on other settings, and on the memory that there is for a server
// with that many GPUs. An error names the flag.
absl::Status Resolve(Options& options, int gpus = 0, int64_t memory = UsableMemory());

// How many of `cores` the server works on. Each takes memory for its threads and its stream, so a
// small budget leaves some of a large machine's unused.
int WorkingCores(const Options& options, int cores = UsableCores());

// The memory that sockets are read into, which a GPU pins.
int64_t ReceivePoolBytes(const Options& options);

// What a call can send before it is read. A full queue's windows then take half the budget.
int64_t WindowBytes(const Options& options);

// What the limit on open files, and the memory set aside for connections, have room for.
int64_t MaxConnections(const Options& options);

// The most memory that clients can make the server take. docs/operations.md has the formula.
int64_t MemoryBound(const Options& options, const engine::DevicePlan& plan);

// Refuses settings under which the server could outgrow `memory_limit` and be killed.
absl::Status CheckFitsMemory(const Options& options, const engine::DevicePlan& plan,
                             int64_t memory_limit);

}  // namespace narrowcast::server
