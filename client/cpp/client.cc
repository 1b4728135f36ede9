#include "narrowcast/client/cpp/client.h"

#include <grpcpp/alarm.h>

#include <atomic>
#include <optional>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "narrowcast/client/cpp/channels.h"
#include "narrowcast/client/cpp/piece_messages.h"
#include "narrowcast/client/cpp/piece_streams.h"
#include "narrowcast/client/cpp/region_leases.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/grpc_status.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast {
namespace {

using internal::Channels;
using internal::Retries;

constexpr int64_t kMinPieceBytes = 1024;
constexpr int64_t kUnknownLimit = INT64_MAX;

absl::StatusOr<v1::ConvertResponse> Checked(const v1::ConvertRequest& request,
                                            absl::StatusOr<v1::ConvertResponse> reply) {
  if (reply.ok()) ABSL_RETURN_IF_ERROR(wire::CheckUnderstood(request, *reply));
  return reply;
}

// All attempts and pieces of a call must share one seed.
bool LacksSeed(const v1::ConvertRequest& request) {
  return request.rounding() == v1::ROUNDING_STOCHASTIC && !request.has_seed();
}

v1::ConvertRequest WithSeed(v1::ConvertRequest request) {
  request.set_seed(engine::DrawSeed());
  return request;
}

template <typename Request, typename Response>
absl::StatusOr<Response> CallBlocking(Channels& channels, Retries retries, const Request& request,
                                      grpc::Status (v1::ConverterService::Stub::*method)(
                                          grpc::ClientContext*, const Request&, Response*)) {
  while (true) {
    grpc::ClientContext context;
    retries.Prepare(context);
    Response response;
    const absl::Status status =
        wire::FromGrpc((channels.Next().*method)(&context, request, &response));
    if (status.ok()) return response;
    const std::optional<absl::Duration> wait = retries.After(status);
    if (!wait) return channels.Explain(status, retries);
    absl::SleepFor(*wait);
  }
}

// Owns itself until it has called `done`.
class AsyncCall {
 public:
  using Done = absl::AnyInvocable<void(v1::ConvertRequest, absl::StatusOr<v1::ConvertResponse>)>;

  AsyncCall(Channels& channels, Retries retries, v1::ConvertRequest request, Done done)
      : channels_(channels),
        retries_(std::move(retries)),
        request_(std::move(request)),
        done_(std::move(done)) {}

  void Attempt() {
    context_.emplace();
    retries_.Prepare(*context_);
    channels_.Next().async()->Convert(&*context_, &request_, &response_,
                                      [this](const grpc::Status& status) { OnEnd(status); });
  }

 private:
  void OnEnd(const grpc::Status& ended) {
    const absl::Status status = wire::FromGrpc(ended);
    if (const std::optional<absl::Duration> wait = retries_.After(status)) {
      alarms_.push_back(std::make_unique<grpc::Alarm>());
      return alarms_.back()->Set(absl::ToChronoTime(absl::Now() + *wait),
                                 [this](bool /*fired*/) { Attempt(); });
    }
    Done done = std::move(done_);
    v1::ConvertRequest request = std::move(request_);
    absl::StatusOr<v1::ConvertResponse> result = Checked(request, std::move(response_));
    if (!status.ok()) result = channels_.Explain(status, retries_);
    delete this;
    done(std::move(request), std::move(result));
  }

  Channels& channels_;
  Retries retries_;
  v1::ConvertRequest request_;
  v1::ConvertResponse response_;
  Done done_;
  std::optional<grpc::ClientContext> context_;
  std::vector<std::unique_ptr<grpc::Alarm>> alarms_;
};

absl::Status Check(const ClientOptions& options) {
  if (options.connections < 1 || options.max_attempts < 1) {
    return Invalid("connections is ", options.connections, " and max_attempts is ",
                   options.max_attempts, ", but both must be 1 or more");
  }
  if (options.piece_bytes < kMinPieceBytes) {
    return Invalid("piece_bytes is ", options.piece_bytes, ", but the least is ", kMinPieceBytes);
  }
  return internal::MergeMetadata(options.metadata, {}).status();
}

}  // namespace

struct Client::State {
  State(std::unique_ptr<Channels> opened, ClientOptions given)
      : channels(std::move(opened)), options(std::move(given)) {}

  absl::StatusOr<Retries> RetriesFor(const CallOptions& call) const {
    ABSL_ASSIGN_OR_RETURN(internal::CallMetadata metadata,
                          internal::MergeMetadata(options.metadata, call));
    return Retries(options.max_attempts, absl::Now() + call.timeout, std::move(metadata));
  }

  absl::StatusOr<v1::ConvertResponse> ConvertWhole(const v1::ConvertRequest& request,
                                                   const Retries& retries) const {
    return Checked(request,
                   CallBlocking(*channels, retries, request, &v1::ConverterService::Stub::Convert));
  }

  bool IsLarge(const v1::ConvertRequest& request) const {
    if (request.input().has_region() || request.has_output_region()) return false;
    const absl::StatusOr<DataType> from = wire::ReadDataType(request.input().dtype(), "");
    const absl::StatusOr<DataType> to = wire::ReadDataType(request.output_dtype(), "");
    auto bytes = static_cast<int64_t>(request.input().data().size());
    if (from.ok() && to.ok()) bytes += bytes * FormatOf(*to).bits / FormatOf(*from).bits;
    bytes += static_cast<int64_t>(request.quantize().importance().data().size());
    return bytes > std::min<int64_t>(options.piece_bytes, server_limit);
  }

  absl::Status LearnServerLimit(const Retries& retries) {
    if (server_limit != kUnknownLimit) return absl::OkStatus();
    const auto info = CallBlocking(*channels, retries, v1::GetServerInfoRequest(),
                                   &v1::ConverterService::Stub::GetServerInfo);
    if (info.ok())
      server_limit = std::max<int64_t>(info->limits().max_message_bytes(), kMinPieceBytes);
    return info.status();
  }

  // Whether a request that failed whole may succeed in pieces, or once its regions are shared
  // again.
  bool MayRecover(const v1::ConvertRequest& request, const absl::Status& failure) const {
    return absl::IsNotFound(failure) || (absl::IsResourceExhausted(failure) &&
                                         (server_limit == kUnknownLimit || IsLarge(request)));
  }

  absl::StatusOr<v1::ConvertResponse> Recover(v1::ConvertRequest request,
                                              const absl::Status& failure, const Retries& retries) {
    if (absl::IsResourceExhausted(failure)) {  // The server's limit may be under a piece.
      if (!LearnServerLimit(retries).ok() || !IsLarge(request)) return failure;
      return ConvertInPieces(request, nullptr, retries);
    }
    absl::StatusOr<v1::ConvertResponse> reply = failure;
    for (int left = options.max_attempts; left > 0 && absl::IsNotFound(reply.status()); --left) {
      ABSL_ASSIGN_OR_RETURN(const bool renewed, regions.Renew(request, retries));
      if (!renewed) break;
      reply = ConvertWhole(request, retries);
    }
    return reply;
  }

  // With no `output`, the response holds it.
  absl::StatusOr<v1::ConvertResponse> ConvertInPieces(const v1::ConvertRequest& message,
                                                      uint8_t* output, const Retries& retries) {
    ABSL_ASSIGN_OR_RETURN(const engine::Request request, wire::FromProto(message));
    ABSL_ASSIGN_OR_RETURN(const engine::Conversion conversion, engine::Describe(request));
    ABSL_RETURN_IF_ERROR(LearnServerLimit(retries));
    // Every piece of whole rows is sent with all the moments, and the server factors them anew.
    const int64_t piece_bytes = internal::HasWideWindow(conversion.scaled.search)
                                    ? server_limit.load()
                                    : std::min<int64_t>(options.piece_bytes, server_limit);
    const int64_t size = conversion.output_bytes();
    engine::Buffer owned = output == nullptr ? engine::AllocateOnHugePages(size) : nullptr;
    ABSL_ASSIGN_OR_RETURN(engine::Result result,
                          internal::StreamPieces(*channels, retries, request, conversion,
                                                 piece_bytes, owned ? owned.get() : output));
    if (owned) result.output.data = engine::ToCord(std::move(owned), size);
    return wire::ToProto(result);
  }

  const std::unique_ptr<Channels> channels;
  const ClientOptions options;
  internal::RegionLeases regions{*channels};
  std::atomic<int64_t> server_limit = kUnknownLimit;
  absl::Mutex mutex;
  int64_t async_calls ABSL_GUARDED_BY(mutex) = 0;
};

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const ClientOptions& options) {
  ABSL_RETURN_IF_ERROR(Check(options));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Channels> channels, Channels::Open(options));
  return std::unique_ptr<Client>(new Client(std::move(channels), options));
}

absl::StatusOr<std::unique_ptr<Client>> Client::OverChannel(
    const std::shared_ptr<grpc::Channel>& channel, const ClientOptions& options) {
  ABSL_RETURN_IF_ERROR(Check(options));
  if (channel == nullptr) return Invalid("channel is null");
  const std::vector<std::shared_ptr<grpc::Channel>> copies(options.connections, channel);
  return std::unique_ptr<Client>(new Client(std::make_unique<Channels>(copies, 1), options));
}

Client::Client(std::unique_ptr<Channels> channels, const ClientOptions& options)
    : state_(std::make_unique<State>(std::move(channels), options)) {}

Client::~Client() {
  const auto idle = [](int64_t* calls) { return *calls == 0; };
  const absl::MutexLock lock(state_->mutex, absl::Condition(+idle, &state_->async_calls));
}

absl::Status Client::Share(const std::shared_ptr<internal::RegionLease>& lease) {
  ABSL_ASSIGN_OR_RETURN(const Retries retries, state_->RetriesFor({}));
  return state_->regions.Share(lease, "", retries);
}

absl::StatusOr<v1::ConvertResponse> Client::Convert(const v1::ConvertRequest& request,
                                                    const CallOptions& options) {
  if (LacksSeed(request)) return Convert(WithSeed(request), options);
  if (state_->regions.NamesOldHandle(request)) {
    v1::ConvertRequest updated = request;
    state_->regions.Update(updated);
    return Convert(updated, options);
  }
  ABSL_ASSIGN_OR_RETURN(const Retries retries, state_->RetriesFor(options));
  if (state_->IsLarge(request)) return state_->ConvertInPieces(request, nullptr, retries);
  absl::StatusOr<v1::ConvertResponse> response = state_->ConvertWhole(request, retries);
  if (!state_->MayRecover(request, response.status())) return response;
  return state_->Recover(request, response.status(), retries);
}

absl::StatusOr<v1::ConvertResponse> Client::ConvertInto(const v1::ConvertRequest& request,
                                                        absl::Span<uint8_t> output,
                                                        const CallOptions& options) {
  if (LacksSeed(request)) return ConvertInto(WithSeed(request), output, options);
  ABSL_ASSIGN_OR_RETURN(const engine::Request plain, wire::FromProto(request));
  ABSL_ASSIGN_OR_RETURN(const engine::Conversion conversion, engine::Describe(plain));
  if (request.has_output_region()) return Invalid("ConvertInto takes no output_region");
  ABSL_RETURN_IF_ERROR(engine::CheckOutputSize(conversion, std::ssize(output)));
  if (state_->IsLarge(request)) {
    ABSL_ASSIGN_OR_RETURN(const Retries retries, state_->RetriesFor(options));
    return state_->ConvertInPieces(request, output.data(), retries);
  }
  ABSL_ASSIGN_OR_RETURN(v1::ConvertResponse response, Convert(request, options));
  ABSL_RETURN_IF_ERROR(
      internal::CopyReplyData(response.output(), output.data(), std::ssize(output)));
  response.mutable_output()->clear_data();
  return response;
}

void Client::ConvertAsync(v1::ConvertRequest request, Done done, const CallOptions& options) {
  if (LacksSeed(request)) request = WithSeed(std::move(request));
  State& state = *state_;
  {
    const absl::MutexLock lock(state.mutex);
    ++state.async_calls;
  }
  Done finish = [&state,
                 done = std::move(done)](absl::StatusOr<v1::ConvertResponse> result) mutable {
    std::exchange(done, nullptr)(std::move(result));
    const absl::MutexLock lock(state.mutex);
    --state.async_calls;
  };
  absl::StatusOr<Retries> retries = state.RetriesFor(options);
  if (!retries.ok()) return std::thread(std::move(finish), retries.status()).detach();
  if (state.regions.NamesOldHandle(request)) state.regions.Update(request);
  // Cutting and sharing block, so they get a thread. `failure` is OK for a request that was not
  // tried whole.
  auto on_thread = [&state, retries = *retries](v1::ConvertRequest whole, absl::Status failure,
                                                Done then) {
    std::thread([&state, retries, whole = std::move(whole), failure = std::move(failure),
                 then = std::move(then)]() mutable {
      then(failure.ok() ? state.ConvertInPieces(whole, nullptr, retries)
                        : state.Recover(std::move(whole), failure, retries));
    }).detach();
  };
  if (state.IsLarge(request))
    return on_thread(std::move(request), absl::OkStatus(), std::move(finish));
  auto on_end = [&state, on_thread = std::move(on_thread), finish = std::move(finish)](
                    v1::ConvertRequest whole, absl::StatusOr<v1::ConvertResponse> result) mutable {
    state.MayRecover(whole, result.status())
        ? on_thread(std::move(whole), result.status(), std::move(finish))
        : finish(std::move(result));
  };
  (new AsyncCall(*state.channels, *std::move(retries), std::move(request), std::move(on_end)))
      ->Attempt();
}

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfo(const CallOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Retries retries, state_->RetriesFor(options));
  return CallBlocking(*state_->channels, retries, v1::GetServerInfoRequest(),
                      &v1::ConverterService::Stub::GetServerInfo);
}

}  // namespace narrowcast
