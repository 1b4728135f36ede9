#include "narrowcast/server/server.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <set>

#include "narrowcast/kernels/status.h"
#include "narrowcast/server/listeners.h"
#include "narrowcast/server/rpc/backend.h"
#include "narrowcast/server/rpc/service.h"

namespace narrowcast::server {

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    Options options, engine::Devices devices,
    std::unique_ptr<engine::SharedMemory> receive_memory) {
  ABSL_RETURN_IF_ERROR(Resolve(options));
  std::unique_ptr<Server> server(
      new Server(std::move(options), std::move(devices), std::move(receive_memory)));
  ABSL_RETURN_IF_ERROR(server->Open());
  return server;
}

Server::Server(Options options, engine::Devices devices,
               std::unique_ptr<engine::SharedMemory> receive_memory)
    : backend_(std::make_unique<Backend>(std::move(options), std::move(devices),
                                         std::move(receive_memory),
                                         [this](const absl::Status& status) { OnFault(status); })),
      service_(std::make_unique<Service>(*backend_, Service::Methods::kAll)),
      health_service_(
          std::make_unique<Service>(*backend_, Service::Methods::kHealthAndReflection)) {}

Server::~Server() { Shutdown(); }

absl::Status Server::Open() {
  const Options& options = backend_->options;
  if (!options.region_dir.empty()) {
    ABSL_RETURN_IF_ERROR(backend_->regions.OpenDirectory(options.region_dir));
  }
  sweeper_ = std::thread(&Server::Sweep, this);
  if (!options.tls_cert.empty()) ABSL_RETURN_IF_ERROR(WatchCertificates());
  ABSL_ASSIGN_OR_RETURN(Listening listening,
                        Listen(*service_, options.listen, options, backend_->peers, tls_));
  grpc_ = std::move(listening.server);
  for (const std::string& address : listening.addresses)
    addresses_.emplace_back("listening", address);

  if (!options.metrics_listen.empty()) {
    const auto read = [this] { return backend_->Read(); };
    ABSL_ASSIGN_OR_RETURN(std::string address,
                          backend_->metrics.Expose(options.metrics_listen, read));
    addresses_.emplace_back("metrics", std::move(address));
  }
  if (!options.health_listen.empty()) {
    Options for_probes = options;
    for_probes.max_message_bytes = 0;
    ABSL_ASSIGN_OR_RETURN(listening, Listen(*health_service_, {options.health_listen}, for_probes,
                                            backend_->peers, {}));
    health_grpc_ = std::move(listening.server);
    addresses_.emplace_back("health", listening.addresses.front());
  }
  SetReady(true);
  return absl::OkStatus();
}

absl::Status Server::WatchCertificates() {
  const Options& options = backend_->options;
  // Listeners may keep the files for a moment after the server has gone.
  const auto on_reload = [failures =
                              backend_->metrics.tls_reload_failures()](const absl::Status& status) {
    if (status.ok()) return Log(LogLevel::kInfo, "TLS files reloaded", {});
    ++*failures;
    Log(LogLevel::kWarning, "TLS files not reloaded, so the last good ones stay in use",
        {{"reason", std::string(status.message())}});
  };
  absl::StatusOr<std::shared_ptr<wire::TlsFiles>> files = wire::TlsFiles::Watch(
      {.cert = options.tls_cert, .key = options.tls_key, .ca = options.tls_client_ca},
      options.tls_reload_interval, on_reload);
  if (files.ok()) tls_ = *files;
  return files.status();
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
  backend_->alive = false;
  SetReady(false);
  backend_->calls.EndService(status);
}

void Server::StopBeingReady() { SetReady(false); }

void Server::SetReady(bool ready) {
  {
    const absl::MutexLock lock(mutex_);
    backend_->ready = ready && fault_.ok();
  }
  for (const std::shared_ptr<Call>& call : backend_->calls.Snapshot()) call->OnHealthChange();
}

void Server::Shutdown() {
  constexpr absl::Duration kLastWords = absl::Milliseconds(200);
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
    // What remains after this is a health watch, a reflection stream, or a client that does not
    // read. The others first get a moment to take their statuses and leave.
    absl::Time until = std::min(absl::Now() + absl::Seconds(1), deadline + kLastWords);
    while (!closed.WaitForNotificationWithDeadline(until)) {
      grpc_server_cancel_all_calls(grpc_->c_server());
      if (closed.WaitForNotificationWithTimeout(kLastWords / 2)) break;
      if (backend_->peers != nullptr) backend_->peers->HangUpAll();
      until = absl::Now() + kLastWords;
    }
    closer.join();
  }
  if (health_grpc_ != nullptr) health_grpc_->Shutdown(std::chrono::system_clock::now());
  backend_->metrics.StopExposing();
  stopped_.Notify();
  if (sweeper_.joinable()) sweeper_.join();
}

void Server::Sweep() {
  const absl::Duration timeout = backend_->options.transfer_timeout;
  absl::Time next_check = absl::Now();
  absl::Time next_tidying =
      backend_->regions.directory().empty() ? absl::InfiniteFuture() : next_check;
  while (!stopped_.WaitForNotificationWithTimeout(Budget::kReviewInterval)) {
    if (backend_->peers != nullptr) backend_->peers->InspectAll();
    EvictSlowConnections();
    const absl::Time now = absl::Now();
    if (now >= next_tidying) {
      backend_->regions.RemoveAbandonedFiles();
      next_tidying = now + absl::Seconds(1);
    }
    if (now < next_check) continue;
    next_check = now + timeout / 10;
    const Stall stall{
        .cutoff = now - timeout,
        .code = absl::StatusCode::kDeadlineExceeded,
        .reason = absl::StrCat("within --transfer_timeout (", absl::FormatDuration(timeout), ")")};
    for (const std::shared_ptr<Call>& call : backend_->calls.Snapshot()) call->EndIfStalled(stall);
  }
}

// It first ends just the old transfers, since a proxy's connection has other clients' calls too.
void Server::EvictSlowConnections() {
  std::set<uint64_t> slow;
  for (const Budget::Eviction& eviction : backend_->budget->Review()) {
    slow.insert(eviction.account);
    if (!eviction.overdue) continue;
    backend_->peers->Evict(eviction.account, absl::StrCat("it was slow, and held ", eviction.bytes,
                                                          " bytes that other calls needed"));
  }
  if (slow.empty()) return;
  const Stall stall{.cutoff = absl::Now() - absl::Milliseconds(500),
                    .code = absl::StatusCode::kUnavailable,
                    .reason = "before other calls needed its memory; the connection is too slow"};
  for (const std::shared_ptr<Call>& call : backend_->calls.Snapshot()) {
    if (slow.contains(call->peer().id())) call->EndIfStalled(stall);
  }
}

}  // namespace narrowcast::server
