#include "narrowcast/server/transport/event_engine.h"

#include <cstdlib>
#include <utility>

#include "narrowcast/kernels/status.h"
#include "narrowcast/server/transport/poller.h"
#include "narrowcast/server/transport/socket_listener.h"

namespace narrowcast::server {
namespace {

class TurnEngine final : public ee::EventEngine {
 public:
  TurnEngine(std::shared_ptr<EventEngine> stock, std::unique_ptr<ReceivePool> pool,
             std::unique_ptr<Poller> poller)
      : stock_(std::move(stock)), pool_(std::move(pool)), poller_(std::move(poller)) {}

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
      const ee::EndpointConfig& config,
      std::unique_ptr<ee::MemoryAllocatorFactory> allocators) override {
    return MakeSocketListener(*poller_, *pool_, std::move(on_accept), std::move(on_shutdown),
                              config, std::move(allocators));
  }

  void Run(absl::AnyInvocable<void()> work) override {
    poller_->Post(Turn::Stage::kCallback, std::move(work));
  }
  void Run(Closure* work) override {
    Run([work] { work->Run(); });
  }
  bool IsWorkerThread() override { return Turn::active(); }

  TaskHandle RunAfter(Duration delay, absl::AnyInvocable<void()> work) override {
    return stock_->RunAfter(delay, std::move(work));
  }
  TaskHandle RunAfter(Duration delay, Closure* work) override {
    return stock_->RunAfter(delay, work);
  }
  bool Cancel(TaskHandle timer) override { return stock_->Cancel(timer); }

  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const ee::EndpointConfig& config, ee::MemoryAllocator allocator,
                           Duration timeout) override {
    return stock_->Connect(std::move(on_connect), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle attempt) override { return stock_->CancelConnect(attempt); }

  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return stock_->GetDNSResolver(options);
  }

 private:
  const std::shared_ptr<EventEngine> stock_;
  const std::unique_ptr<ReceivePool> pool_;
  const std::unique_ptr<Poller> poller_;
};

}  // namespace

// gRPC has no other switch for this. An operator's own value is kept.
void FuseGrpcFilters() { setenv("GRPC_EXPERIMENTS", "fuse_filters", /*overwrite=*/0); }

absl::Status InstallEventEngine(int threads, std::unique_ptr<ReceivePool> pool) {
  const std::shared_ptr<ee::EventEngine> stock = ee::CreateEventEngine();
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Poller> poller, Poller::Start(threads, stock));
  ee::SetDefaultEventEngine(
      std::make_shared<TurnEngine>(stock, std::move(pool), std::move(poller)));
  return absl::OkStatus();
}

}  // namespace narrowcast::server
