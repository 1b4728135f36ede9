// What all calls share.
#pragma once

#include <atomic>
#include <memory>

#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/server/admission/budget.h"
#include "narrowcast/server/admission/peers.h"
#include "narrowcast/server/metrics/metrics.h"
#include "narrowcast/server/options.h"
#include "narrowcast/server/regions/region_table.h"
#include "narrowcast/server/rpc/call_set.h"
#include "narrowcast/server/rpc/slow_work.h"

namespace narrowcast::server {

struct Backend {
  // `resolved` has been through Resolve.
  Backend(Options resolved, engine::Devices devices,
          std::unique_ptr<engine::SharedMemory> received_in,
          absl::AnyInvocable<void(const absl::Status&) const> on_fault);

  std::shared_ptr<Peer> PeerOf(const grpc::CallbackServerContext& context) const;
  Readings Read() const;

  const Options options;
  const std::unique_ptr<engine::SharedMemory> receive_memory;  // May be null.
  std::atomic<bool> ready = false;
  std::atomic<bool> alive = true;
  Metrics metrics;
  const std::shared_ptr<Budget> budget;
  const std::shared_ptr<Peers> peers;  // Null under --transport=grpc.
  // For calls whose connection is gRPC's own, or has already closed.
  const std::shared_ptr<Peer> unknown_peer;
  RegionTable regions;
  CallSet calls;
  // Last, since the work that they hold refers to the rest.
  engine::Batcher batcher;
  // One CPU lane for feedback along whole rows, which would keep other calls from their lanes.
  engine::Batcher long_jobs;
  SlowWork slow_work;
};

}  // namespace narrowcast::server
