#include "narrowcast/server/rpc/service.h"

#include <algorithm>
#include <array>

namespace narrowcast::server {
namespace {

struct Method {
  std::string_view path;
  MakeCall* make;
};

constexpr auto kMethods = std::to_array<Method>({
    {"/narrowcast.v1.ConverterService/Convert", MakeConvertCall},
    {"/narrowcast.v1.ConverterService/ConvertStream", MakeConvertStreamCall},
    {"/narrowcast.v1.ConverterService/ShareRegion", MakeRegionCall},
    {"/narrowcast.v1.ConverterService/GetServerInfo", MakeServerInfoCall},
    {"/grpc.health.v1.Health/Check", MakeHealthCheckCall},
    {"/grpc.health.v1.Health/Watch", MakeHealthWatchCall},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", MakeReflectionCall},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", MakeReflectionCall},
});

class UnknownCall final : public Call {
 public:
  using Call::Call;

 private:
  void Start() override { End(absl::UnimplementedError("this address serves no such method")); }
  void OnRequest(bool /*ok*/) override {}
};

}  // namespace

grpc::ServerGenericBidiReactor* Service::CreateReactor(
    grpc::GenericCallbackServerContext* context) {
  const auto* const method = std::ranges::find(kMethods, context->method(), &Method::path);
  const bool served =
      method != kMethods.end() && (methods_ == Methods::kAll || method->path.starts_with("/grpc."));
  const std::shared_ptr<Call> call =
      served ? method->make(backend_, *context) : std::make_shared<UnknownCall>(backend_, *context);
  return call->Open();
}

}  // namespace narrowcast::server
