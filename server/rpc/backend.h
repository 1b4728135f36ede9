// What all calls share.
#pragma once

#include <utility>

#include "narrowcast/server/batching/engine.h"
#include "narrowcast/server/metrics/metrics.h"
#include "narrowcast/server/options.h"
#include "narrowcast/server/regions/region_table.h"
#include "narrowcast/server/rpc/budget.h"
#include "narrowcast/server/rpc/call_set.h"

namespace narrowcast::server {

// What a call takes in gRPC and here besides its messages.
inline constexpr int64_t kCallOverheadBytes = 16 * kKiB;

struct Backend {
  // `resolved` has been through Resolve.
  Backend(Options resolved, Devices devices,
          absl::AnyInvocable<void(const absl::Status&) const> on_fault)
      : options(std::move(resolved)),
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
  Metrics metrics;
  Budget budget;
  RegionTable regions;
  CallSet calls;
  Engine engine;  // Last, since the jobs that it holds refer to the rest.
};

}  // namespace narrowcast::server
