#include "narrowcast/server/server.h"

#include <grpc/grpc.h>
#include <grpcpp/health_check_service_interface.h>

#include "narrowcast/server/listeners.h"
#include "narrowcast/server/rpc/backend.h"
#include "narrowcast/server/rpc/service.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::server {

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    Options options, Devices devices, std::unique_ptr<SharedMemory> receive_memory) {
  NARROWCAST_RETURN_IF_ERROR(Resolve(options));
  std::unique_ptr<Server> server(
      new Server(std::move(options), std::move(devices), std::move(receive_memory)));
  NARROWCAST_RETURN_IF_ERROR(server->Open());
  return server;
}

Server::Server(Options options, Devices devices, std::unique_ptr<SharedMemory> receive_memory)
    : backend_(std::make_unique<Backend>(std::move(options), std::move(devices),
                                         std::move(receive_memory),
                                         [this](const absl::Status& status) { OnFault(status); })),
      service_(std::make_unique<Service>(*backend_)),
      sweeper_(&Server::SweepStalledCalls, this) {}

Server::~Server() { Shutdown(); }

absl::Status Server::Open() {
  const Options& options = backend_->options;
  if (!options.region_dir.empty()) {
    NARROWCAST_RETURN_IF_ERROR(backend_->regions.OpenDirectory(options.region_dir));
  }
  grpc::ServerBuilder builder;
  service_->RegisterWith(builder);
  absl::StatusOr<Listening> listening = Listen(builder, options);
  if (!listening.ok()) return listening.status();
  grpc_ = std::move(listening->server);
  for (const std::string& address : listening->addresses)
    addresses_.emplace_back("listening", address);

  if (!options.metrics_listen.empty()) {
    const absl::StatusOr<std::string> address =
        backend_->metrics.Expose(options.metrics_listen, [this] { return backend_->ReadGauges(); });
    if (!address.ok()) return address.status();
    addresses_.emplace_back("metrics", *address);
  }
  if (!options.health_listen.empty()) {
    listening = ListenForHealthChecks(options.health_listen);
    if (!listening.ok()) return listening.status();
    health_grpc_ = std::move(listening->server);
    addresses_.emplace_back("health", listening->addresses.front());
  }
  {
    const absl::MutexLock lock(mutex_);
    health_reporters_ = {grpc_.get(), health_grpc_.get()};
    std::erase(health_reporters_, nullptr);
  }
  SetHealth(true, true);
  return absl::OkStatus();
}

std::shared_ptr<grpc::Channel> Server::InProcessChannel(const grpc::ChannelArguments& arguments) {
  return grpc_->InProcessChannel(arguments);
}

absl::Status Server::fault() const {
  const absl::MutexLock lock(mutex_);
  return fault_;
}

void Server::OnFault(const absl::Status& status) {
  {
    const absl::MutexLock lock(mutex_);
    fault_ = status;
  }
  SetHealth(false, false);
  backend_->calls.EndAll(status);
}

void Server::StopBeingReady() { SetHealth(false, true); }

void Server::SetHealth(bool ready, bool alive) {
  const absl::MutexLock lock(mutex_);
  ready = ready && fault_.ok();
  backend_->metrics.SetReady(ready);
  for (grpc::Server* server : health_reporters_) {
    grpc::HealthCheckServiceInterface* const health = server->GetHealthCheckService();
    health->SetServingStatus("", ready);
    health->SetServingStatus(v1::ConverterService::service_full_name(), ready);
    health->SetServingStatus("liveness", alive && fault_.ok());
  }
}

void Server::Shutdown() {
  if (stopped_.HasBeenNotified()) return;
  StopBeingReady();
  if (grpc_ != nullptr) {
    const absl::Time deadline = absl::Now() + backend_->options.shutdown_timeout;
    absl::Notification closed;
    std::thread closer([&] {
      grpc_->Shutdown();
      closed.Notify();
    });
    backend_->calls.Drain(deadline);
    // What remains after this is a health watch, a reflection stream, or a client that is gone.
    while (!closed.WaitForNotificationWithTimeout(absl::Seconds(1))) {
      grpc_server_cancel_all_calls(grpc_->c_server());
    }
    closer.join();
  }
  if (health_grpc_ != nullptr) health_grpc_->Shutdown(std::chrono::system_clock::now());
  backend_->metrics.StopExposing();
  stopped_.Notify();
  sweeper_.join();
  const absl::MutexLock lock(mutex_);
  health_reporters_.clear();
}

void Server::SweepStalledCalls() {
  const absl::Duration timeout = backend_->options.transfer_timeout;
  while (!stopped_.WaitForNotificationWithTimeout(timeout / 10)) {
    backend_->calls.EndStalled(absl::Now() - timeout);
  }
}

}  // namespace narrowcast::server
