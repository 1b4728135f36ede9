#include "narrowcast/server/options.h"

#include <algorithm>

#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/regions/file_mapping.h"

namespace narrowcast::server {
namespace {

constexpr int64_t kLeastWindowBytes = 64 * kKiB;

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

// The part of MemoryBound that is the same for any budget.
int64_t FixedBytes(const Options& options, int gpus) {
  const int64_t more_queued =
      std::max<int64_t>(options.max_queued_calls - Options().max_queued_calls, 0);
  return 256 * kMiB * (1 + gpus) + more_queued * kLeastWindowBytes;
}

}  // namespace

absl::Status Resolve(Options& options, int gpus, int64_t memory) {
  constexpr int64_t kMostMemory = kGiB << 20;
  ABSL_RETURN_IF_ERROR(
      CheckRange<int64_t>("max_queued_calls", options.max_queued_calls, 0, 1 << 20, CountText));
  if (options.max_inflight_bytes == 0) {
    const int64_t fitting = std::min(memory / 3, (memory - FixedBytes(options, gpus)) / 2);
    options.max_inflight_bytes = std::clamp(fitting / kMiB * kMiB, kMiB, 4 * kGiB);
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

int WorkingCores(const Options& options, int cores) {
  return static_cast<int>(std::min<int64_t>(cores, 8 + options.max_inflight_bytes / (64 * kMiB)));
}

int64_t ReceivePoolBytes(const Options& options) {
  return std::min(options.max_inflight_bytes / 16, 256 * kMiB);
}

int64_t WindowBytes(const Options& options) {
  return std::clamp(options.max_inflight_bytes / 2 / (options.max_queued_calls + 1),
                    kLeastWindowBytes, 4 * kMiB);
}

int64_t MaxConnections(const Options& options) {
  constexpr int64_t kConnectionBytes = 48 * kKiB;  // With TLS.
  const int64_t memory = 64 * kMiB + options.max_inflight_bytes / 8;
  // The rest are for the GPU's driver, scrapes, certificates, and connections that are closing.
  const int64_t files = OpenFileLimit() - std::min<int64_t>(OpenFileLimit() / 4, 512);
  return std::min(memory / kConnectionBytes, files);
}

// With a budget of B, the usual terms add up as follows. What is left of 2 B + 256 MiB is for the
// allocator's free pages.
//
//     what the budget counts   1.5 B + 16 MiB, or B + 80 MiB if that is more
//     the receive pool         B / 16
//     connections              B / 8 + 64 MiB
//     working cores            B / 8 + 64 MiB, half of it for their streams
//     code, metrics and logs   48 MiB
int64_t MemoryBound(const Options& options, const engine::DevicePlan& plan) {
  const int64_t budget = options.max_inflight_bytes;
  const int64_t devices = std::max(plan.gpus, 1);
  const int64_t batch_bytes = devices * plan.lanes * plan.max_batch_bytes;
  const int64_t usual_batch_bytes = devices * 32 * kMiB + budget / 16;
  // A stream's buffer is a little larger than its batch.
  const int64_t more_pool_bytes = std::max<int64_t>(batch_bytes - usual_batch_bytes, 0) * 5 / 4;
  return 2 * budget + FixedBytes(options, plan.gpus) + more_pool_bytes;
}

absl::Status CheckFitsMemory(const Options& options, const engine::DevicePlan& plan,
                             int64_t memory_limit) {
  const int64_t bound = MemoryBound(options, plan);
  if (bound <= memory_limit) return absl::OkStatus();
  const auto mebibytes = [](int64_t bytes) {
    return absl::StrCat((bytes + kMiB - 1) / kMiB, "MiB");
  };
  return absl::FailedPreconditionError(absl::StrCat(
      "under load the server can take ", mebibytes(bound),
      ", which is twice --max_inflight_bytes (", FormatByteCount(options.max_inflight_bytes),
      ") and ", mebibytes(bound - 2 * options.max_inflight_bytes),
      " more, but the cgroup's memory limit is ", FormatByteCount(memory_limit),
      "; raise the limit, or lower --max_inflight_bytes. See Sizing in docs/operations.md"));
}

}  // namespace narrowcast::server
