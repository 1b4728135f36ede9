#include "narrowcast/server/rpc/region_call.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "narrowcast/server/rpc/exchange.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::server {
namespace {

absl::StatusOr<std::shared_ptr<const Region>> Share(Backend& backend,
                                                    const v1::ShareRegionRequest& request) {
  const Devices& devices = backend.engine.devices();
  if (request.has_file_name())
    return backend.regions.ShareFile(request.file_name(), *devices.front());
  if (!request.has_cuda()) return wire::Invalid("file_name and cuda are both missing; give one");
  const std::string& uuid = request.cuda().device_uuid();
  for (const std::unique_ptr<Device>& device : devices) {
    if (uuid.empty() || device->info().uuid != uuid) continue;
    return backend.regions.ShareCuda(request.cuda().ipc_handle(), *device);
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "cuda.device_uuid '", absl::CHexEscape(uuid.substr(0, 64)), "' is not a GPU of this server"));
}

// Pinning and unpinning a large region take up to seconds, so they are done elsewhere.
class RegionCall final : public RegionReactor,
                         public Call,
                         public std::enable_shared_from_this<RegionCall> {
 public:
  explicit RegionCall(Backend& backend) : backend_(backend) {}

  void Read() {
    const absl::MutexLock lock(mutex_);
    if (!finished_) StartRead(&request_);
  }

  // Once the client has this status, no new call can find the region.
  void End(const absl::Status& status) override {
    std::shared_ptr<const Region> region;
    {
      const absl::MutexLock lock(mutex_);
      if (std::exchange(finished_, true)) return;
      region.swap(region_);
    }
    if (region != nullptr) backend_.regions.Release(region->handle());
    region.reset();
    Finish(wire::ToGrpc(status));
  }

  bool is_standing() const override { return true; }

 private:
  void OnReadDone(bool ok) override {
    backend_.slow_work.RunElsewhere([call = shared_from_this(), ok] { call->Answer(ok); });
  }

  void Answer(bool ok) {
    if (!ok) return End(absl::OkStatus());
    if (!response_.handle().empty()) return End(wire::Invalid("a call shares only one region"));
    const absl::StatusOr<std::shared_ptr<const Region>> region = Share(backend_, request_);
    if (!region.ok()) return End(region.status());
    response_.set_handle((*region)->handle());
    response_.set_size((*region)->memory().view().size);
    const absl::MutexLock lock(mutex_);
    if (finished_) return backend_.regions.Release(response_.handle());
    region_ = *region;
    StartWrite(&response_);
  }

  void OnWriteDone(bool ok) override { ok ? Read() : OnCancel(); }
  void OnCancel() override {
    backend_.slow_work.RunElsewhere(
        [call = shared_from_this()] { call->End(absl::CancelledError()); });
  }
  void OnDone() override { backend_.calls.Remove(*this); }

  Backend& backend_;
  v1::ShareRegionRequest request_;
  v1::ShareRegionResponse response_;

  absl::Mutex mutex_;
  std::shared_ptr<const Region> region_ ABSL_GUARDED_BY(mutex_);
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

RegionReactor* StartRegionCall(Backend& backend, bool local) {
  const auto call = std::make_shared<RegionCall>(backend);
  backend.calls.Add(call);
  if (const absl::Status offered = CheckRegionsOffered(backend, local); !offered.ok()) {
    call->End(offered);
  }
  call->Read();
  return call.get();
}

}  // namespace narrowcast::server
