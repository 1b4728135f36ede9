// What all calls share.
#pragma once

#include <utility>

#include "narrowcast/server/batching/engine.h"
#include "narrowcast/server/metrics/metrics.h"
#include "narrowcast/server/options.h"
#include "narrowcast/server/process_limits.h"
#include "narrowcast/server/regions/region_table.h"
#include "narrowcast/server/rpc/budget.h"
#include "narrowcast/server/rpc/call_set.h"
#include "narrowcast/server/rpc/slow_work.h"
#include "narrowcast/server/transport/turn.h"

namespace narrowcast::server {

// What a call takes in gRPC and here besides its messages.
inline constexpr int64_t kCallOverheadBytes = 16 * kKiB;

struct Backend {
  // `resolved` has been through Resolve.
  Backend(Options resolved, Devices devices, std::unique_ptr<SharedMemory> received_in,
          absl::AnyInvocable<void(const absl::Status&) const> on_fault)
      : options(std::move(resolved)),
        receive_memory(std::move(received_in)),
        metrics(devices),
        budget(
            {.limit_bytes = options.max_inflight_bytes,
             .admission_bytes = options.max_message_bytes + kMessageSlackBytes + kCallOverheadBytes,
             .max_queued = options.max_queued_calls}),
        regions({.regions = options.max_regions, .bytes = options.max_region_bytes}),
        engine(std::move(devices),
               {.max_batch_bytes = options.max_batch_bytes,
                .max_batch_delay = options.max_batch_delay,
                .launch_timeout = options.launch_timeout,
                .on_batch = [this](const BatchStats& batch) { metrics.Record(batch); },
                .around_callbacks =
                    [](absl::FunctionRef<void()> callbacks) {
                      const Turn turn;
                      callbacks();
                    },
                .on_fault = std::move(on_fault)}) {}

  Gauges ReadGauges() const {
    const Budget::Usage memory = budget.usage();
    const RegionTable::Usage shared = regions.usage();
    return {.inflight_bytes = memory.bytes,
            .inflight_limit_bytes = options.max_inflight_bytes,
            .queued_calls = memory.queued,
            .regions = shared.regions,
            .region_bytes = shared.bytes,
            .engine = engine.load()};
  }

  const Options options;
  const std::unique_ptr<SharedMemory> receive_memory;  // May be null.
  Metrics metrics;
  Budget budget;
  RegionTable regions;
  CallSet calls;
  // Last, since the work that they hold refers to the rest.
  Engine engine;
  SlowWork slow_work{engine, UsableCores()};
};

}  // namespace narrowcast::server
