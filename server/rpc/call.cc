#include "narrowcast/server/rpc/call.h"

#include <algorithm>
#include <utility>

#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/grpc_status.h"
#include "narrowcast/proto/request_id.h"
#include "narrowcast/server/rpc/backend.h"

namespace narrowcast::server {
namespace {

// Of a client's text that is logged.
constexpr size_t kMostTextBytes = 128;

std::string_view Metadata(const grpc::CallbackServerContext& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return {};
  return {entry->second.data(), entry->second.size()};
}

std::string RequestIdOf(const grpc::CallbackServerContext& context) {
  const std::string_view given = Metadata(context, wire::kRequestIdKey);
  return wire::IsRequestId(given) ? std::string(given) : wire::NewRequestId();
}

// gRPC keeps each entry three times over, however short it is. Those that it knows it keeps from
// us, and one byte on the wire can stand for a whole one.
int64_t MetadataBytes(const grpc::GenericCallbackServerContext& context, const Peer& peer) {
  constexpr size_t kEntryBytes = 320;
  size_t shown = context.method().size() + context.host().size();
  for (const auto& [key, value] : context.client_metadata()) {
    shown += kEntryBytes + key.size() + value.size();
  }
  const int64_t hidden = std::min(64 * peer.header_bytes(), kMostMetadataBytes * 3 / 2);
  return static_cast<int64_t>(shown) + hidden;
}

}  // namespace

Call::Call(Backend& backend, grpc::GenericCallbackServerContext& context)
    : backend_(backend),
      peer_(backend.PeerOf(context)),
      context_(context),
      deadline_(absl::FromChrono(context.deadline())),
      request_id_(RequestIdOf(context)),
      charged_bytes_(Budget::kCallBytes + MetadataBytes(context, *peer_)),
      admission_(peer_->AddCall(charged_bytes_)) {
  context.AddTrailingMetadata(wire::kRequestIdKey, request_id_);
}

Call::~Call() { peer_->RemoveCall(charged_bytes_); }

Call* Call::Open() {
  backend_.calls.Add(shared_from_this());
  if (!admission_.has_room || (is_conversion() && backend_.budget->exhausted())) {
    End(absl::ResourceExhaustedError("the server has no memory for another call; try again later"));
  }
  Start();
  return this;
}

void Call::End(const absl::Status& status) {
  const absl::MutexLock lock(mutex_);
  FinishWith(status);
}

void Call::EndIfStalled(const Stall& stall) {
  const absl::MutexLock lock(mutex_);
  if (done_ || std::min(reading_since_, writing_since_) >= stall.cutoff) return;
  if (!std::exchange(stalled_, true)) backend_.metrics.CountStalledCall();
  const bool unread = writing_since_ < stall.cutoff;
  const absl::Status status(
      stall.code,
      absl::StrCat(unread ? "the reply was not read " : "no whole request arrived ", stall.reason));
  outcome_.Update(status);
  // No status can overtake a reply that the client does not read.
  finished_ || unread ? context_.TryCancel() : FinishWith(status);
}

void Call::Read(grpc::ByteBuffer& request, Timing timing) {
  if (finished_) return;
  if (timing == Timing::kTimed) reading_since_ = absl::Now();
  StartRead(&request);
}

void Call::Write(const grpc::ByteBuffer& reply) {
  if (finished_) return;
  writing_since_ = absl::Now();
  StartWrite(&reply);
}

void Call::WriteLast(const grpc::ByteBuffer& reply) {
  if (std::exchange(finished_, true)) return;
  writing_since_ = absl::Now();
  StartWriteAndFinish(&reply, {}, grpc::Status::OK);
}

void Call::FinishWith(const absl::Status& status) {
  if (std::exchange(finished_, true)) return;
  outcome_.Update(status);
  if (!status.ok()) OnFailure(status);
  Finish(wire::ToGrpc(status));
}

void Call::OnReadDone(bool ok) {
  {
    const absl::MutexLock lock(mutex_);
    reading_since_ = absl::InfiniteFuture();
    if (finished_) return;
  }
  OnRequest(ok);
}

void Call::OnWriteDone(bool ok) {
  {
    const absl::MutexLock lock(mutex_);
    if (finished_) return;
  }
  ok ? OnReplySent() : End(Cancellation("the client went away"));
}

void Call::OnCancel() {
  const absl::Status status = Cancellation("the call was cancelled");
  End(status);
  const absl::MutexLock lock(mutex_);
  outcome_.Update(status);
}

void Call::OnDone() {
  {
    const absl::MutexLock lock(mutex_);
    done_ = true;
    LogEnd();
  }
  CleanUp();
  backend_.calls.Remove(*this);
}

absl::Status Call::NoRequest() const {
  return Cancellation(
      "the call ended before a whole request arrived, or the request was over --max_message_bytes");
}

absl::Status Call::Cancellation(std::string_view message) const {
  // The client's timer starts a little before ours, so its cancellation may come first.
  if (deadline_ < absl::Now() + absl::Milliseconds(5)) {
    return absl::DeadlineExceededError("the caller's deadline passed");
  }
  return absl::CancelledError(message);
}

std::string Call::PeerAddress() const {
  return backend_.peers == nullptr ? context_.peer() : peer_->address();
}

bool Call::IsLocal() const { return PeerAddress().starts_with("unix:"); }

void Call::LogEnd() const {
  // Cancelling is how a client ends a health watch or a region.
  const bool failed = !outcome_.ok() && (is_conversion() || !absl::IsCancelled(outcome_));
  const bool slow = absl::Now() - opened_ >= backend_.options.slow_call_threshold && WasSlow();
  const LogLevel level = failed || slow ? LogLevel::kWarning : LogLevel::kDebug;
  if (!IsLogged(level)) return;
  const auto cut = [](std::string_view text) {
    return std::string(text.substr(0, kMostTextBytes));
  };
  LogFields fields = {{"method", cut(context_.method())},
                      {"status", absl::StatusCodeToString(outcome_.code())},
                      {"peer", PeerAddress()},
                      {"request_id", request_id_}};
  if (!outcome_.ok()) fields.emplace_back("error", wire::ToGrpc(outcome_).error_message());
  if (const std::string_view trace = Metadata(context_, "traceparent"); !trace.empty()) {
    fields.emplace_back("traceparent", cut(trace));
  }
  Describe(fields);
  fields.emplace_back("total_ms", Milliseconds(absl::Now() - opened_));
  Log(level, failed ? "call failed" : slow ? "slow call" : "call ended", fields);
}

}  // namespace narrowcast::server
