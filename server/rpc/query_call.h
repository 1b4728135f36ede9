// Serves a method that answers each small request at once: a health check, reflection, or
// GetServerInfo. Such a request never waits for a turn, so probes are answered under any load.
#pragma once

#include <functional>
#include <memory>

#include "narrowcast/kernels/status.h"
#include "narrowcast/server/rpc/call.h"
#include "narrowcast/server/rpc/codec.h"

namespace narrowcast::server {

class QueryCall final : public Call {
 public:
  // Replaces the request in the buffer with its reply. `local` is true over a Unix socket.
  using Handler = std::function<absl::Status(grpc::ByteBuffer& message, bool local)>;
  enum class Kind : uint8_t { kUnary, kStream };

  // From a function of a request and `local` that gives a StatusOr of the reply.
  template <typename Request, typename Answer>
  static Handler Typed(Answer answer) {
    return [answer](grpc::ByteBuffer& message, bool local) -> absl::Status {
      Request request;
      ABSL_RETURN_IF_ERROR(ParseSmall(message, request));
      const auto reply = answer(request, local);
      return reply.ok() ? Serialize(*reply, message) : reply.status();
    };
  }

  QueryCall(Backend& backend, grpc::GenericCallbackServerContext& context, Kind kind,
            Handler handler)
      : Call(backend, context), kind_(kind), handler_(std::move(handler)) {}

 private:
  void Start() override {
    const absl::MutexLock lock(mutex_);
    EndWrite();
    message_.Clear();
    Read(message_, kind_ == Kind::kUnary ? Timing::kTimed : Timing::kUntimed);
  }

  void OnRequest(bool ok) override {
    if (!ok) return End(kind_ == Kind::kUnary ? NoRequest() : absl::OkStatus());
    const absl::Status status = handler_(message_, IsLocal());
    if (!status.ok()) return End(status);
    const absl::MutexLock lock(mutex_);
    kind_ == Kind::kUnary ? WriteLast(message_) : Write(message_);
  }

  void OnReplySent() override { Start(); }

  const Kind kind_;
  const Handler handler_;
  grpc::ByteBuffer message_;
};

}  // namespace narrowcast::server
