#include "narrowcast/server/run.h"

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/flags.h"
#include "narrowcast/server/server.h"
#include "narrowcast/server/transport/event_engine.h"

namespace narrowcast::server {
namespace {

// Blocks the stop signals, in this thread and in all that it starts, so that they can be awaited.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Also returns if the server loses a device.
  void Await(const Server& server, absl::Time deadline) const {
    const timespec tick = absl::ToTimespec(absl::Milliseconds(20));
    while (server.fault().ok() && absl::Now() < deadline) {
      if (sigtimedwait(&signals_, nullptr, &tick) > 0) return;
    }
  }

 private:
  sigset_t signals_{};
};

// Returns the memory that requests arrive in, or null if the devices cannot reach it.
absl::StatusOr<std::unique_ptr<engine::SharedMemory>> StartTransport(const Options& options,
                                                                     const engine::Device& device) {
  if (options.transport == Transport::kGrpc) return nullptr;
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ReceivePool> pool,
                        ReceivePool::Map(ReceivePoolBytes(options)));
  const std::span<uint8_t> memory = pool->memory();
  // One can read while a thread on each core runs a batch. More would only make batches smaller.
  ABSL_RETURN_IF_ERROR(InstallEventEngine(WorkingCores(options) + 1, std::move(pool)));
  absl::StatusOr<std::unique_ptr<engine::SharedMemory>> shared =
      device.ShareHostMemory(memory.data(), std::ssize(memory));
  if (shared.ok()) return shared;
  LOG(WARNING) << "requests will be copied for the GPU, since " << shared.status().message();
  return nullptr;
}

absl::StatusOr<std::unique_ptr<Server>> Start(
    CommandLine line,
    absl::FunctionRef<absl::StatusOr<engine::Devices>(const engine::DevicePlan&)> open) {
  ABSL_ASSIGN_OR_RETURN(engine::DevicePlan plan, engine::PlanDevices(line.device, line.streams,
                                                                     line.options.max_batch_bytes));
  ABSL_RETURN_IF_ERROR(Resolve(line.options, plan.gpus));
  if (line.streams == 0 && plan.gpus == 0) plan.lanes = WorkingCores(line.options);
  RaiseOpenFileLimit();
  if (const std::optional<int64_t> limit = MemoryLimit()) {
    ABSL_RETURN_IF_ERROR(CheckFitsMemory(line.options, plan, *limit));
  }
  ABSL_ASSIGN_OR_RETURN(engine::Devices devices, open(plan));
  LOG_IF(INFO, !plan.why_not_gpu.empty()) << "found no GPU: " << plan.why_not_gpu;
  for (const std::unique_ptr<engine::Device>& device : devices) {
    LOG(INFO) << "using " << device->info().name << " (" << device->info().description << ") with "
              << device->lanes().size() << " streams";
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<engine::SharedMemory> memory,
                        StartTransport(line.options, *devices.front()));
  return Server::Start(line.options, std::move(devices), std::move(memory));
}

// Only a new process recovers a GPU. A thread may be stuck in the driver, so nothing is joined.
[[noreturn]] void ExitAfterFault(const Server& server) {
  LOG(ERROR) << server.fault().message() << "; exiting";
  absl::SleepFor(absl::Seconds(1));  // For the failed calls' statuses and the log to get out.
  std::_Exit(EXIT_FAILURE);
}

// gRPC's own sockets cannot be closed under a write that a client does not read, and a batch cannot
// be taken back from a device. So the process ends on time, whatever is left.
void ExitSoonAfter(absl::Duration shutdown_timeout) {
  std::thread([shutdown_timeout] {
    absl::SleepFor(shutdown_timeout + absl::Milliseconds(500));
    LOG(WARNING) << "--shutdown_timeout has passed; exiting with connections or work left";
    absl::SleepFor(absl::Milliseconds(50));  // For the log, which may be blocked too.
    std::_Exit(EXIT_SUCCESS);
  }).detach();
}

}  // namespace

int Run(
    int argc, char** argv,
    absl::FunctionRef<absl::StatusOr<engine::Devices>(const engine::DevicePlan&)> open_devices) {
  const StopSignals signals;
  const absl::StatusOr<CommandLine> line = ParseCommandLine(argc, argv);
  if (!line.ok()) {
    std::cerr << "narrowcast-server: " << line.status().message() << '\n';
    return EXIT_FAILURE;
  }
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL and libevent write to sockets with no MSG_NOSIGNAL.
  if (line->options.transport == Transport::kNative) FuseGrpcFilters();
  StartLogging(line->log_level, line->log_format);
  const absl::Cleanup flush = FlushLog;
  const absl::StatusOr<std::unique_ptr<Server>> started = Start(*line, open_devices);
  if (!started.ok()) {
    LOG(ERROR) << started.status().message();
    return EXIT_FAILURE;
  }
  Server& server = **started;
  for (const auto& [purpose, address] : server.addresses())
    LOG(INFO) << purpose << " on " << address;
  LOG(INFO) << "narrowcast-server " << kVersion << " is ready";

  signals.Await(server, absl::InfiniteFuture());
  if (!server.fault().ok()) ExitAfterFault(server);
  const Options& options = line->options;
  LOG_IF(INFO, options.drain_delay > absl::ZeroDuration())
      << "draining: readiness is off, and calls are taken for another " << options.drain_delay;
  server.StopBeingReady();
  signals.Await(server, absl::Now() + options.drain_delay);
  LOG(INFO) << "shutting down: accepted calls have --shutdown_timeout ("
            << absl::FormatDuration(options.shutdown_timeout) << ") to finish";
  ExitSoonAfter(options.shutdown_timeout);

  absl::Notification stopped;
  std::thread stopper([&] {
    server.Shutdown();
    stopped.Notify();
  });
  for (bool done = false; !done;) {
    done = stopped.WaitForNotificationWithTimeout(absl::Milliseconds(20));
    if (!server.fault().ok()) ExitAfterFault(server);
  }
  stopper.join();
  LOG(INFO) << "stopped";
  return EXIT_SUCCESS;
}

}  // namespace narrowcast::server
