#include "narrowcast/server/rpc/convert_call.h"

#include <list>
#include <optional>
#include <utility>

#include "narrowcast/server/rpc/exchange.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::server {
namespace {

// One piece being read, one being written, and two with the engine.
constexpr size_t kMaxPiecesInFlight = 4;

// Each request goes Receive -> Read -> OnReadDone -> Submit -> OnConverted -> Flush, and waits for
// memory before Read and perhaps before Submit. Only one at a time is short of Submit, so a piece
// never waits for memory that a later one holds.
//
// gRPC runs no reaction inside a Start call, so those are made under the lock. The budget and the
// engine do call back at once, so they are never called, and no Exchange is destroyed, under it.
class ConvertCall final : public grpc::ServerGenericBidiReactor,
                          public Call,
                          public std::enable_shared_from_this<ConvertCall> {
 public:
  ConvertCall(Backend& backend, grpc::CallbackServerContext& context, Route route)
      : backend_(backend), context_(context), route_(route) {}

  void Receive() {
    if (!WantsMore()) return;
    const auto exchange = std::make_shared<Exchange>(backend_, route_);
    {
      const absl::MutexLock lock(mutex_);
      if (finished_) return;
      pieces_.push_back({.exchange = exchange});
    }
    const Budget::Answer answer =
        backend_.budget.Admit(exchange->claim(), Then<&ConvertCall::Read>());
    if (answer == Budget::Answer::kGranted) Read();
    if (answer != Budget::Answer::kRefused) return;
    const Options& options = backend_.options;
    Settle(*exchange, absl::ResourceExhaustedError(absl::StrCat(
                          "the server is overloaded: --max_inflight_bytes (",
                          wire::FormatByteCount(options.max_inflight_bytes),
                          ") is taken and --max_queued_calls (", options.max_queued_calls,
                          ") are waiting; try again later")));
  }

  void End(const absl::Status& status) override {
    const absl::MutexLock lock(mutex_);
    FinishWith(status);
  }

  void EndIfStalled(absl::Time cutoff) override {
    const absl::MutexLock lock(mutex_);
    if (done_ || std::min(reading_since_, writing_since_) >= cutoff) return;
    if (!std::exchange(stalled_, true)) backend_.metrics.CountStalledCall();
    // No status can overtake a reply that the client does not read.
    if (finished_ || writing_since_ < cutoff) return context_.TryCancel();
    FinishWith(absl::DeadlineExceededError(
        absl::StrCat("no whole request arrived within --transfer_timeout (",
                     absl::FormatDuration(backend_.options.transfer_timeout), ")")));
  }

  void WindDown() override {
    if (!route_.streamed) return;
    const absl::MutexLock lock(mutex_);
    if (!ending_) ending_ = ShuttingDown();
    Flush();
  }

 private:
  struct Piece {
    std::shared_ptr<Exchange> exchange;
    bool received = false;
    std::weak_ptr<Job> job;
    RequestRecord record;  // A copy, since a failed call may read it while a job writes the other.
    std::optional<absl::Status> outcome;
  };

  template <void (ConvertCall::*kStep)()>
  Budget::OnGrant Then() {
    return [weak = weak_from_this()] {
      if (const std::shared_ptr<ConvertCall> call = weak.lock()) (*call.*kStep)();
    };
  }

  // If so, the caller is now the one that receives.
  bool WantsMore() {
    const absl::MutexLock lock(mutex_);
    if (finished_ || ending_ || pieces_.size() >= kMaxPiecesInFlight) return false;
    return !std::exchange(receiving_, true);
  }

  // The one that is being received, or null if the call has ended.
  std::shared_ptr<Exchange> Newest() {
    const absl::MutexLock lock(mutex_);
    return finished_ ? nullptr : pieces_.back().exchange;
  }

  void Read() {
    const absl::MutexLock lock(mutex_);
    if (finished_) return;
    reading_since_ = absl::Now();
    StartRead(&pieces_.back().exchange->message());
  }

  void OnReadDone(bool ok) override {
    std::shared_ptr<Exchange> exchange;
    {
      const absl::MutexLock lock(mutex_);
      reading_since_ = absl::InfiniteFuture();
      if (finished_) return;
      exchange = pieces_.back().exchange;
      pieces_.back().received = ok;
      if (!ok && route_.streamed) {
        pieces_.pop_back();
        if (!ending_) ending_ = absl::OkStatus();
        return Flush();
      }
    }
    // A request that is cancelled or too large ends so too, and gRPC has then chosen the status.
    if (!ok)
      return Settle(*exchange, Cancellation("the call ended before a whole request arrived"));
    const absl::StatusOr<int64_t> bytes = exchange->Accept();
    if (!bytes.ok()) return Settle(*exchange, bytes.status());
    const Budget::Answer answer =
        backend_.budget.Resize(exchange->claim(), *bytes, Then<&ConvertCall::SubmitLater>());
    if (answer == Budget::Answer::kGranted) Submit(/*help=*/true);
    if (answer != Budget::Answer::kRefused) return;
    Settle(*exchange,
           absl::ResourceExhaustedError(absl::StrCat(
               "the request needs ", *bytes, " bytes of memory, but --max_message_bytes ",
               "and --max_inflight_bytes allow one ", backend_.budget.max_claim_bytes(),
               "; send the tensor in pieces")));
  }

  void SubmitLater() { Submit(/*help=*/false); }

  void Submit(bool help) {
    const std::shared_ptr<Exchange> exchange = Newest();
    if (exchange == nullptr) return;
    absl::StatusOr<std::shared_ptr<Job>> job = exchange->MakeJob(
        [call = shared_from_this(), exchange](const absl::StatusOr<JobResult>& result) {
          call->OnConverted(*exchange, result);
        });
    if (!job.ok()) return Settle(*exchange, job.status());
    {
      const absl::MutexLock lock(mutex_);
      if (finished_) return;
      pieces_.back().job = *job;
      pieces_.back().record = exchange->record();
      receiving_ = !route_.streamed;
    }
    if (route_.streamed) Receive();
    help ? backend_.slow_work.Submit(*std::move(job)) : backend_.engine.Submit(*std::move(job));
  }

  void OnConverted(Exchange& exchange, const absl::StatusOr<JobResult>& result) {
    const absl::StatusOr<int64_t> bytes =
        result.ok() ? exchange.WriteReply(*result) : result.status();
    Settle(exchange, bytes.status());
    // For a small call, the little that is freed is not worth a lock that all threads share.
    if (bytes.ok() && exchange.needed_bytes() - *bytes > kCallOverheadBytes) {
      backend_.budget.Resize(exchange.claim(), *bytes);
    }
  }

  void Settle(const Exchange& exchange, const absl::Status& outcome) {
    const absl::MutexLock lock(mutex_);
    if (finished_) return;
    for (Piece& piece : pieces_) {
      if (piece.exchange.get() != &exchange) continue;
      piece.record = exchange.record();
      piece.outcome = outcome;
    }
    Flush();
  }

  // Sends the oldest piece's reply if it is ready, or ends the call if nothing more can come.
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finished_ || writing_since_ != absl::InfiniteFuture()) return;
    if (ending_ && (pieces_.empty() || !pieces_.front().received)) return FinishWith(*ending_);
    if (pieces_.empty() || !pieces_.front().outcome) return;
    Piece& piece = pieces_.front();
    if (!piece.outcome->ok()) return FinishWith(*piece.outcome);
    backend_.metrics.Record(piece.record);
    writing_since_ = absl::Now();
    if (route_.streamed) return StartWrite(&piece.exchange->message());
    finished_ = true;
    StartWriteAndFinish(&piece.exchange->message(), {}, grpc::Status::OK);
  }

  void OnWriteDone(bool ok) override {
    {
      std::list<Piece> written;
      const absl::MutexLock lock(mutex_);
      writing_since_ = absl::InfiniteFuture();
      written.splice(written.end(), pieces_, pieces_.begin());
      if (!ok) FinishWith(Cancellation("the client went away"));
      Flush();
    }
    Receive();
  }

  void FinishWith(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(finished_, true)) return;
    if (!status.ok()) {
      // A failed call counts once, under the piece that was next to be answered.
      RequestRecord record{.code = status.code()};
      if (!pieces_.empty()) record.cast = pieces_.front().record.cast;
      backend_.metrics.Record(record);
    }
    Finish(wire::ToGrpc(status));
  }

  absl::Status Cancellation(std::string_view message) const {
    // The client's timer starts a little before ours, so its cancellation may come first.
    const bool expired =
        absl::FromChrono(context_.deadline()) < absl::Now() + absl::Milliseconds(5);
    return {expired ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled, message};
  }

  void OnCancel() override { End(Cancellation("the call was cancelled")); }

  void OnDone() override {
    std::list<Piece> pieces;
    {
      const absl::MutexLock lock(mutex_);
      done_ = true;
      pieces.swap(pieces_);
    }
    for (const Piece& piece : pieces) {
      const std::shared_ptr<Job> job = piece.outcome ? nullptr : piece.job.lock();
      if (job != nullptr) backend_.engine.Cancel(job, absl::CancelledError());
    }
    backend_.calls.Remove(*this);
  }

  Backend& backend_;
  grpc::CallbackServerContext& context_;  // Until done_.
  const Route route_;

  absl::Mutex mutex_;
  std::list<Piece> pieces_ ABSL_GUARDED_BY(mutex_);
  bool receiving_ ABSL_GUARDED_BY(mutex_) = false;
  // The status to finish with, once the pieces that were received are answered.
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mutex_);
  absl::Time reading_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  absl::Time writing_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  bool stalled_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

bool IsLocal(const grpc::CallbackServerContext& context) {
  return context.peer().starts_with("unix:");
}

grpc::ServerGenericBidiReactor* StartConvertCall(Backend& backend,
                                                 grpc::GenericCallbackServerContext& context,
                                                 bool streamed) {
  const bool local = !backend.regions.directory().empty() && IsLocal(context);
  const auto call = std::make_shared<ConvertCall>(backend, context, Route{streamed, local});
  backend.calls.Add(call);
  call->Receive();
  return call.get();
}

}  // namespace narrowcast::server
