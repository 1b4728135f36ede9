// Routes each method of ConverterService to its handler.
#pragma once

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/server_builder.h>

#include "narrowcast/server/rpc/backend.h"
#include "narrowcast/v1/converter.grpc.pb.h"

namespace narrowcast::server {

// The two conversions go to the generic handler, which gets their messages as bytes.
using TypedMethods = v1::ConverterService::WithGenericMethod_Convert<
    v1::ConverterService::WithGenericMethod_ConvertStream<
        v1::ConverterService::WithCallbackMethod_ShareRegion<
            v1::ConverterService::WithCallbackMethod_GetServerInfo<
                v1::ConverterService::Service>>>>;

class Service final : private TypedMethods, private grpc::CallbackGenericService {
 public:
  explicit Service(Backend& backend) : backend_(backend) {}

  void RegisterWith(grpc::ServerBuilder& builder);

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

  using TypedMethods::GetServerInfo;
  using TypedMethods::ShareRegion;
  grpc::ServerBidiReactor<v1::ShareRegionRequest, v1::ShareRegionResponse>* ShareRegion(
      grpc::CallbackServerContext* context) override;
  grpc::ServerUnaryReactor* GetServerInfo(grpc::CallbackServerContext* context,
                                          const v1::GetServerInfoRequest* request,
                                          v1::GetServerInfoResponse* response) override;

  Backend& backend_;
};

}  // namespace narrowcast::server
