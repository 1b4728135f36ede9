#include "narrowcast/server/options.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/regions/file_mapping.h"

namespace narrowcast::server {
namespace {

std::string CountText(int64_t count) { return absl::StrCat(count); }

template <typename T>
absl::Status CheckRange(std::string_view flag, T value, T least, T most, std::string (*text)(T)) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid("--", flag, " is ", text(value), ", but must be from ", text(least), " to ",
                 text(most));
}

absl::Status CheckBytes(std::string_view flag, int64_t value, int64_t least, int64_t most) {
  return CheckRange(flag, value, least, most, FormatByteCount);
}

absl::Status CheckTime(std::string_view flag, absl::Duration value, absl::Duration least) {
  // gRPC counts milliseconds in an int.
  return CheckRange(flag, value, least, absl::Hours(500), absl::FormatDuration);
}

}  // namespace

absl::Status Resolve(Options& options) {
  constexpr int64_t kMostMemory = kGiB << 20;
  if (options.max_inflight_bytes == 0) {
    const int64_t memory = std::min(MemoryLimit().value_or(INT64_MAX), PhysicalMemory());
    options.max_inflight_bytes = std::min(4 * kGiB, memory / 3 / kMiB * kMiB);
  }
  // With an eighth, each connection can have four requests read at once.
  if (options.max_message_bytes == 0) {
    options.max_message_bytes = std::min(64 * kMiB, options.max_inflight_bytes / 8);
  }
  const absl::Duration moment = absl::Milliseconds(10);
  for (const absl::Status& status : {
           CheckBytes("max_inflight_bytes", options.max_inflight_bytes, kMiB, kMostMemory),
           // Protobuf cannot hold 2 GiB in a message.
           CheckBytes("max_message_bytes", options.max_message_bytes, kKiB, 2047 * kMiB),
           CheckBytes("max_batch_bytes", options.max_batch_bytes, engine::Batcher::kMinBatchBytes,
                      kGiB),
           CheckBytes("max_region_bytes", options.max_region_bytes, 1, kMostMemory),
           CheckRange<int64_t>("max_queued_calls", options.max_queued_calls, 0, 1 << 20, CountText),
           CheckRange<int64_t>("max_regions", options.max_regions, 1, FileMapping::kMaxMappings,
                               CountText),
           CheckTime("max_batch_delay", options.max_batch_delay, {}),
           CheckTime("transfer_timeout", options.transfer_timeout, moment),
           CheckTime("slow_call_threshold", options.slow_call_threshold, {}),
           CheckTime("launch_timeout", options.launch_timeout, moment),
           CheckTime("max_connection_age", options.max_connection_age, {}),
           CheckTime("drain_delay", options.drain_delay, {}),
           CheckTime("shutdown_timeout", options.shutdown_timeout, {}),
           CheckTime("tls_reload_interval", options.tls_reload_interval, absl::Seconds(1)),
       }) {
    if (!status.ok()) return status;
  }
  if (options.max_message_bytes > options.max_inflight_bytes) {
    return Invalid("--max_message_bytes is ", FormatByteCount(options.max_message_bytes),
                   ", but cannot be over --max_inflight_bytes, which is ",
                   FormatByteCount(options.max_inflight_bytes));
  }
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return Invalid("--tls_cert and --tls_key go together");
  }
  if (!options.tls_client_ca.empty() && options.tls_cert.empty()) {
    return Invalid("--tls_client_ca needs --tls_cert and --tls_key");
  }
  const auto is_unix = [](const std::string& address) { return address.starts_with("unix:"); };
  if (!options.region_dir.empty() && std::ranges::none_of(options.listen, is_unix)) {
    return Invalid("--region_dir needs a unix:PATH in --listen, since only that offers regions");
  }
  return absl::OkStatus();
}

int64_t ReceivePoolBytes(const Options& options) {
  return std::min(options.max_inflight_bytes / 16, 256 * kMiB);
}

int64_t WindowBytes(const Options& options) {
  return std::clamp(options.max_inflight_bytes / 2 / (options.max_queued_calls + 1), 64 * kKiB,
                    4 * kMiB);
}

int64_t MaxConnections(const Options& options) {
  constexpr int64_t kConnectionBytes = 48 * kKiB;  // With TLS.
  const int64_t memory = 96 * kMiB + options.max_inflight_bytes / 8;
  // The rest are for the GPU's driver, scrapes, certificates, and connections that are closing.
  const int64_t files = OpenFileLimit() - std::min<int64_t>(OpenFileLimit() / 4, 512);
  return std::min(memory / kConnectionBytes, files);
}

absl::Status CheckFitsMemory(const Options& options, int64_t pool_bytes, int64_t memory_limit) {
  if (pool_bytes + options.max_inflight_bytes <= memory_limit) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the buffer pools take ", FormatByteCount(pool_bytes),
                   " and --max_inflight_bytes is ", FormatByteCount(options.max_inflight_bytes),
                   ", but the cgroup's memory limit is ", FormatByteCount(memory_limit),
                   "; raise it, or lower --max_inflight_bytes, --streams or --max_batch_bytes"));
}

}  // namespace narrowcast::server
