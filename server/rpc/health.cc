// gRPC's standard health service.
#include <optional>

#include "grpc/health/v1/health.pb.h"
#include "narrowcast/server/rpc/query_call.h"
#include "narrowcast/server/rpc/service.h"

namespace narrowcast::server {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

HealthCheckResponse HealthOf(const Backend& backend, std::string_view service) {
  HealthCheckResponse response;
  const bool readiness = service.empty() || service == "narrowcast.v1.ConverterService";
  const bool serving = readiness ? backend.ready : backend.alive;
  response.set_status(!readiness && service != "liveness" ? HealthCheckResponse::SERVICE_UNKNOWN
                      : serving                           ? HealthCheckResponse::SERVING
                                                          : HealthCheckResponse::NOT_SERVING);
  return response;
}

// Sends the status at once, and again whenever it differs from the last that was sent.
class WatchCall final : public Call {
 public:
  using Call::Call;

  void OnHealthChange() override {
    const absl::MutexLock lock(mutex_);
    if (!service_ || finished() || writing()) return;
    const HealthCheckResponse response = HealthOf(backend_, *service_);
    if (std::exchange(sent_, response.status()) == response.status()) return;
    message_.Clear();
    const absl::Status status = Serialize(response, message_);
    status.ok() ? Write(message_) : FinishWith(status);
  }

 private:
  void Start() override {
    const absl::MutexLock lock(mutex_);
    Read(message_, Timing::kTimed);
  }

  void OnRequest(bool ok) override {
    HealthCheckRequest request;
    const absl::Status status = ok ? ParseSmall(message_, request) : NoRequest();
    if (!status.ok()) return End(status);
    {
      const absl::MutexLock lock(mutex_);
      service_ = request.service();
    }
    OnHealthChange();
  }

  void OnReplySent() override {
    {
      const absl::MutexLock lock(mutex_);
      EndWrite();
    }
    OnHealthChange();
  }

  grpc::ByteBuffer message_;
  std::optional<std::string> service_ ABSL_GUARDED_BY(mutex_);
  HealthCheckResponse::ServingStatus sent_ ABSL_GUARDED_BY(mutex_) = HealthCheckResponse::UNKNOWN;
};

}  // namespace

std::shared_ptr<Call> MakeHealthCheckCall(Backend& backend,
                                          grpc::GenericCallbackServerContext& context) {
  const auto check = [&backend](const HealthCheckRequest& request,
                                bool /*local*/) -> absl::StatusOr<HealthCheckResponse> {
    HealthCheckResponse response = HealthOf(backend, request.service());
    if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return response;
    return absl::NotFoundError(
        "the service is unknown; use '', 'narrowcast.v1.ConverterService' or 'liveness'");
  };
  return std::make_shared<QueryCall>(backend, context, QueryCall::Kind::kUnary,
                                     QueryCall::Typed<HealthCheckRequest>(check));
}

std::shared_ptr<Call> MakeHealthWatchCall(Backend& backend,
                                          grpc::GenericCallbackServerContext& context) {
  return std::make_shared<WatchCall>(backend, context);
}

}  // namespace narrowcast::server
