// The ceiling for the inline path: gRPC at its own defaults, with the same allocator and replies.
//
//     no-work-server HOST:PORT [--native]
//
// It converts each of a load's few distinct requests once, and repeats that reply from then on, so
// the generator checks its replies just as it does the real server's. With --native it runs on
// the real server's transport, which shows what is theirs and what converting costs.
#include <grpcpp/server_builder.h>

#include <map>

#include "absl/log/check.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/proto/grpc_status.h"
#include "narrowcast/proto/messages.h"
#include "narrowcast/server/transport/event_engine.h"
#include "narrowcast/server/transport/socket_listener.h"
#include "narrowcast/v1/converter.grpc.pb.h"

namespace narrowcast {
namespace {

using Reply = absl::StatusOr<v1::ConvertResponse>;

class NoWork final : public v1::ConverterService::CallbackService {
  grpc::ServerUnaryReactor* Convert(grpc::CallbackServerContext* context,
                                    const v1::ConvertRequest* request,
                                    v1::ConvertResponse* response) override {
    const Reply& reply = ReplyTo(*request);
    if (reply.ok()) *response = *reply;
    grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
    reactor->Finish(wire::ToGrpc(reply.status()));
    return reactor;
  }

  const Reply& ReplyTo(const v1::ConvertRequest& request) {
    const absl::Cord& data = request.input().data();
    const std::pair key(data.size(), std::string(data.Subcord(0, 12)));
    {
      const absl::ReaderMutexLock lock(mutex_);
      if (const auto known = replies_.find(key); known != replies_.end()) return known->second;
    }
    const absl::MutexLock lock(mutex_);
    const auto [place, added] = replies_.try_emplace(key);
    if (added) {
      const absl::StatusOr<engine::Request> plain = wire::FromProto(request);
      const absl::StatusOr<engine::Result> result =
          plain.ok() ? engine::CpuConverter().Convert(*plain) : plain.status();
      place->second = result.ok() ? Reply(wire::ToProto(*result)) : result.status();
    }
    return place->second;
  }

  absl::Mutex mutex_;
  std::map<std::pair<size_t, std::string>, Reply> replies_;
};

}  // namespace
}  // namespace narrowcast

int main(int argc, char** argv) {
  using namespace narrowcast::server;
  const bool native = argc == 3 && std::string_view(argv[2]) == "--native";
  CHECK(argc == 2 || native) << "usage: no-work-server HOST:PORT [--native]";
  if (native) {
    FuseGrpcFilters();
    CHECK_OK(InstallEventEngine(narrowcast::UsableCores() + 1,
                                ReceivePool::Map(size_t{256} << 20).value()));
  }
  constexpr int64_t kUnreached = int64_t{1} << 40;
  const auto budget = std::make_shared<Budget>(Budget::Options{
      .limit_bytes = kUnreached, .max_message_bytes = 1, .transfer_timeout = absl::Hours(1)});
  ListenerSettings settings{.peers = std::make_shared<Peers>(budget, kUnreached)};
  narrowcast::NoWork service;
  grpc::ServerBuilder builder;
  if (native) builder.AddChannelArgument(ListenerSettings::kName, static_cast<void*>(&settings));
  builder.AddListeningPort(argv[1], grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(native ? 1 << 30 : -1);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  CHECK(server != nullptr);
  server->Wait();
}
