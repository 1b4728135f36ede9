// Serves ShareRegion. The region lasts as long as the call, so it ends when its client dies.
#include <utility>

#include "absl/strings/escaping.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/server/rpc/codec.h"
#include "narrowcast/server/rpc/exchange.h"
#include "narrowcast/server/rpc/service.h"

namespace narrowcast::server {
namespace {

absl::StatusOr<std::shared_ptr<const Region>> Share(Backend& backend,
                                                    const v1::ShareRegionRequest& request) {
  const engine::Devices& devices = backend.batcher.devices();
  if (request.has_file_name())
    return backend.regions.ShareFile(request.file_name(), *devices.front());
  if (!request.has_cuda()) return Invalid("file_name and cuda are both missing; give one");
  const std::string& uuid = request.cuda().device_uuid();
  for (const std::unique_ptr<engine::Device>& device : devices) {
    if (uuid.empty() || device->info().uuid != uuid) continue;
    return backend.regions.ShareCuda(request.cuda().ipc_handle(), *device);
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "cuda.device_uuid '", absl::CHexEscape(uuid.substr(0, 64)), "' is not a GPU of this server"));
}

// Pinning and unpinning a large region take up to seconds, so they are done elsewhere. After the
// reply, the call reads again, only to learn when the client has finished.
class RegionCall final : public Call {
 public:
  using Call::Call;

  void End(const absl::Status& status) override {
    backend_.slow_work.RunElsewhere([call = Self<RegionCall>(), status] { call->Release(status); });
  }
  void OnServiceEnd(const absl::Status& status) override { End(status); }

 private:
  void Start() override {
    const absl::Status offered = CheckRegionsOffered(backend_, IsLocal());
    const absl::MutexLock lock(mutex_);
    offered.ok() ? Read(message_, Timing::kUntimed) : FinishWith(offered);
  }

  void OnRequest(bool ok) override {
    if (!ok) return End(absl::OkStatus());
    if (std::exchange(asked_, true)) return End(Invalid("a call shares only one region"));
    v1::ShareRegionRequest request;
    if (const absl::Status status = ParseSmall(message_, request); !status.ok()) return End(status);
    backend_.slow_work.RunElsewhere(
        [call = Self<RegionCall>(), request] { call->Answer(request); });
  }

  void Answer(const v1::ShareRegionRequest& request) {
    const absl::StatusOr<std::shared_ptr<const Region>> region = Share(backend_, request);
    if (!region.ok()) return Release(region.status());
    v1::ShareRegionResponse response;
    response.set_handle((*region)->handle());
    response.set_size((*region)->memory().view().size);
    const absl::Status status = Serialize(response, message_);
    const absl::MutexLock lock(mutex_);
    if (!status.ok()) FinishWith(status);
    if (released_ || finished()) return backend_.regions.Release(response.handle());
    region_ = *region;
    Write(message_);
  }

  void OnReplySent() override {
    const absl::MutexLock lock(mutex_);
    EndWrite();
    message_.Clear();
    Read(message_, Timing::kUntimed);
  }

  // Once the client has this status, no new call can find the region. If it is OK, no work is using
  // the region either, not even a cancelled call's, so the client may put the memory to other use.
  void Release(const absl::Status& status) {
    std::shared_ptr<const Region> region;
    {
      const absl::MutexLock lock(mutex_);
      if (std::exchange(released_, true) && status.ok()) return;
      region.swap(region_);
    }
    if (region != nullptr) backend_.regions.Release(region->handle());
    if (region == nullptr || !status.ok()) {
      region.reset();
      return Call::End(status);
    }
    region->AfterLastUse([call = std::weak_ptr(Self<RegionCall>())] {
      if (const std::shared_ptr<RegionCall> live = call.lock()) live->Call::End(absl::OkStatus());
    });
  }

  grpc::ByteBuffer message_;
  bool asked_ = false;
  std::shared_ptr<const Region> region_ ABSL_GUARDED_BY(mutex_);
  bool released_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

std::shared_ptr<Call> MakeRegionCall(Backend& backend,
                                     grpc::GenericCallbackServerContext& context) {
  return std::make_shared<RegionCall>(backend, context);
}

}  // namespace narrowcast::server
