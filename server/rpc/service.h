// Routes each call to the handler for its method.
#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {

// What starts a call of each method.
using MakeCall = std::shared_ptr<Call>(Backend&, grpc::GenericCallbackServerContext&);
MakeCall MakeConvertCall, MakeConvertStreamCall, MakeRegionCall, MakeServerInfoCall;
MakeCall MakeHealthCheckCall, MakeHealthWatchCall, MakeReflectionCall;

class Service final : public grpc::CallbackGenericService {
 public:
  enum class Methods : uint8_t { kAll, kHealthAndReflection };

  Service(Backend& backend, Methods methods) : backend_(backend), methods_(methods) {}

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

  Backend& backend_;
  const Methods methods_;
};

}  // namespace narrowcast::server
