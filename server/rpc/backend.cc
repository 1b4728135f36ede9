#include "narrowcast/server/rpc/backend.h"

#include <utility>

#include "narrowcast/engine/devices/cpu_device.h"
#include "narrowcast/server/transport/socket_endpoint.h"
#include "narrowcast/server/transport/turn.h"

namespace narrowcast::server {
namespace {

void InOneTurn(absl::FunctionRef<void()> callbacks) {
  const Turn turn;
  callbacks();
}

engine::Devices OneCpuLane() {
  engine::Devices devices;
  devices.push_back(engine::MakeCpuDevice(1));
  return devices;
}

}  // namespace

Backend::Backend(Options resolved, engine::Devices devices,
                 std::unique_ptr<engine::SharedMemory> received_in,
                 absl::AnyInvocable<void(const absl::Status&) const> on_fault)
    : options(std::move(resolved)),
      receive_memory(std::move(received_in)),
      metrics(devices),
      budget(
          std::make_shared<Budget>(Budget::Options{.limit_bytes = options.max_inflight_bytes,
                                                   .max_message_bytes = options.max_message_bytes,
                                                   .window_bytes = WindowBytes(options),
                                                   .max_queued = options.max_queued_calls,
                                                   .transfer_timeout = options.transfer_timeout})),
      peers(options.transport == Transport::kNative
                ? std::make_shared<Peers>(budget, MaxConnections(options))
                : nullptr),
      unknown_peer(std::make_shared<Peer>(budget, 0, Peer::Kind::kUnmeasured, "")),
      regions({.regions = options.max_regions, .bytes = options.max_region_bytes}),
      batcher(std::move(devices),
              {.max_batch_bytes = options.max_batch_bytes,
               .max_batch_delay = options.max_batch_delay,
               .launch_timeout = options.launch_timeout,
               .on_batch = [this](const engine::BatchStats& batch) { metrics.Record(batch); },
               .around_callbacks = InOneTurn,
               .on_fault = std::move(on_fault)}),
      long_jobs(OneCpuLane(), {.max_batch_bytes = engine::Batcher::kMinBatchBytes,
                               .launch_timeout = absl::InfiniteDuration(),
                               .around_callbacks = InOneTurn}),
      slow_work(batcher, WorkingCores(options)) {}

std::shared_ptr<Peer> Backend::PeerOf(const grpc::CallbackServerContext& context) const {
  const std::optional<uint64_t> id = peers == nullptr ? std::nullopt : PeerIdIn(context.peer());
  std::shared_ptr<Peer> peer = id ? peers->FindForCall(*id) : nullptr;
  return peer == nullptr ? unknown_peer : peer;
}

Readings Backend::Read() const {
  const RegionTable::Usage shared = regions.usage();
  return {.ready = ready,
          .memory = budget->usage(),
          .inflight_limit_bytes = options.max_inflight_bytes,
          .connections = peers == nullptr ? std::nullopt : std::optional(peers->counts()),
          .regions = shared.regions,
          .region_bytes = shared.bytes,
          .batcher = batcher.load()};
}

}  // namespace narrowcast::server
