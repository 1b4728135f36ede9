#include "narrowcast/client/cpp/region_leases.h"

#include <grpcpp/alarm.h>

#include <optional>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/grpc_status.h"

namespace narrowcast::internal {
namespace {

std::vector<v1::RegionSpan*> SpansOf(v1::ConvertRequest& request) {
  std::vector<v1::RegionSpan*> spans;
  if (request.input().has_region()) spans.push_back(request.mutable_input()->mutable_region());
  if (request.has_output_region()) spans.push_back(request.mutable_output_region());
  return spans;
}

}  // namespace

struct RegionLease::Rpc {
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ShareRegionRequest, v1::ShareRegionResponse>> call;
};

v1::ShareRegionResponse RegionLease::granted() const {
  const absl::MutexLock lock(mutex_);
  return granted_;
}

void RegionLease::Close() {
  const absl::MutexLock lock(rpc_mutex_);
  closed_ = true;
  EndRpc();
}

void RegionLease::EndRpc() {
  if (rpc_ == nullptr) return;
  rpc_->call->WritesDone();
  rpc_->call->Finish();
  rpc_.reset();
}

absl::StatusOr<v1::ShareRegionResponse> RegionLease::Attempt(Channels& channels,
                                                             const Retries& retries) {
  auto rpc = std::make_shared<Rpc>();
  retries.AddMetadata(rpc->context);
  // The RPC outlasts the call that makes it, so it cannot have that call's deadline.
  grpc::Alarm alarm;
  alarm.Set(absl::ToChronoTime(retries.deadline()), [weak = std::weak_ptr(rpc)](bool fired) {
    if (const std::shared_ptr<Rpc> late = fired ? weak.lock() : nullptr) late->context.TryCancel();
  });
  rpc->call = channels.Next().ShareRegion(&rpc->context);
  v1::ShareRegionResponse response;
  if (rpc->call->Write(request_) && rpc->call->Read(&response)) {
    rpc_ = std::move(rpc);
    return response;
  }
  const absl::Status status = wire::FromGrpc(rpc->call->Finish());
  if (absl::Now() >= retries.deadline()) return absl::DeadlineExceededError("Deadline Exceeded");
  return status.ok() ? absl::InternalError("the server sent no handle") : status;
}

absl::Status RegionLeases::Share(const std::shared_ptr<RegionLease>& lease, const std::string& lost,
                                 Retries retries) {
  if (channels_.servers() > 1) {
    return absl::FailedPreconditionError("a region is one server's, but the client has several");
  }
  const absl::MutexLock sharing(lease->rpc_mutex_);
  if (lease->closed_ || lease->granted().handle() != lost) return absl::OkStatus();
  lease->EndRpc();
  absl::StatusOr<v1::ShareRegionResponse> granted;
  while (!(granted = lease->Attempt(channels_, retries)).ok()) {
    // If only the connection was lost, the server has the old region until its work has ended.
    const bool lingers = absl::IsAlreadyExists(granted.status());
    const std::optional<absl::Duration> wait =
        retries.After(lingers ? absl::UnavailableError("") : granted.status());
    if (!wait) return channels_.Explain(granted.status(), retries);
    absl::SleepFor(*wait);
  }
  {
    const absl::MutexLock lock(mutex_);
    std::erase_if(leases_, [](const auto& entry) { return entry.second.expired(); });
    leases_[granted->handle()] = lease;
  }
  if (!lost.empty()) renewed_ = true;
  const absl::MutexLock lock(lease->mutex_);
  lease->granted_ = *std::move(granted);
  return absl::OkStatus();
}

bool RegionLeases::NamesOldHandle(const v1::ConvertRequest& request) const {
  const std::string& input = request.input().region().handle();
  const std::string& output = request.output_region().handle();
  return renewed_ && (Latest(input) != input || Latest(output) != output);
}

void RegionLeases::Update(v1::ConvertRequest& request) const {
  for (v1::RegionSpan* span : SpansOf(request)) span->set_handle(Latest(span->handle()));
}

absl::StatusOr<bool> RegionLeases::Renew(v1::ConvertRequest& request, const Retries& retries) {
  for (const v1::RegionSpan* span : SpansOf(request)) {
    const std::shared_ptr<RegionLease> lease = Find(span->handle());
    if (lease == nullptr) return false;
    ABSL_RETURN_IF_ERROR(Prefixed(Share(lease, span->handle(), retries),
                                  "the server has lost a region, and sharing it again failed: "));
  }
  const bool changed = NamesOldHandle(request);
  Update(request);
  return changed;
}

std::shared_ptr<RegionLease> RegionLeases::Find(const std::string& handle) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto entry = leases_.find(handle);
  return entry == leases_.end() ? nullptr : entry->second.lock();
}

std::string RegionLeases::Latest(const std::string& handle) const {
  const std::shared_ptr<RegionLease> lease = Find(handle);
  return lease == nullptr ? handle : lease->granted().handle();
}

}  // namespace narrowcast::internal
