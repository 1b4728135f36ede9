// Serves Convert and ConvertStream. Convert is a stream of one request.
#include <list>
#include <optional>
#include <utility>

#include "narrowcast/kernels/status.h"
#include "narrowcast/server/rpc/exchange.h"
#include "narrowcast/server/rpc/service.h"
#include "narrowcast/server/rpc/timeline.h"

namespace narrowcast::server {
namespace {

// One being read, one being written, and two with the batcher.
constexpr size_t kMaxRequestsInFlight = 4;

// Each request takes these steps, of which those in brackets are for a compressed one:
//
//     Receive > StartReading > OnRequest > [Inflate] > Accept > Submit > OnConverted > Flush
//            ^ waits for a turn         ^ [for memory]       ^ for memory
//
// Only the newest request is short of Submit, so none ever waits for memory that a later one holds.
// Replies leave in order. No Exchange is destroyed under the lock, since that calls the budget.
class ConvertCall final : public Call {
 public:
  ConvertCall(Backend& backend, grpc::GenericCallbackServerContext& context, bool streamed)
      : Call(backend, context),
        route_{.streamed = streamed, .local = !backend.regions.directory().empty() && IsLocal()} {}

  void OnServiceEnd(const absl::Status& status) override { End(status); }

  void WindDown() override {
    if (!route_.streamed) return;
    const absl::MutexLock lock(mutex_);
    if (!ending_) ending_ = ShuttingDown();
    Flush();
  }

  bool is_conversion() const override { return true; }

 private:
  using Stage = Timeline::Stage;
  using Step = void (ConvertCall::*)(const std::shared_ptr<Exchange>&);

  // What the log says of a request. It is kept apart from the Exchange, which a job may be writing
  // while a failed call is logged.
  struct Trace {
    RequestRecord record;
    Timeline timeline;
  };
  struct Request {
    std::shared_ptr<Exchange> exchange;
    Trace trace;
    bool received = false;
    std::weak_ptr<engine::Job> job;
    std::optional<absl::Status> outcome;
  };

  void Start() override { Receive(); }

  void Receive() {
    std::shared_ptr<Exchange> exchange;
    {
      const absl::MutexLock lock(mutex_);
      if (finished() || ending_ || requests_.size() >= kMaxRequestsInFlight) return;
      if (std::exchange(receiving_, true)) return;
      exchange = std::make_shared<Exchange>(backend_, peer_, route_);
      requests_.push_back({.exchange = exchange});
    }
    if (arrived_whole() && !route_.streamed) return StartReading(Budget::Answer::kGranted);
    const Budget::Answer answer =
        backend_.budget->Admit(exchange->claim(), [weak = weak_from_this()](Budget::Answer late) {
          if (const auto call = weak.lock()) static_cast<ConvertCall&>(*call).StartReading(late);
        });
    if (answer != Budget::Answer::kQueued) StartReading(answer);
  }

  void StartReading(Budget::Answer answer) {
    if (answer == Budget::Answer::kRefused) return RefuseNewest();
    const absl::MutexLock lock(mutex_);
    if (finished()) return;
    Request& request = requests_.back();
    request.trace.timeline.Enter(Stage::kReceive);
    Read(request.exchange->message(), Timing::kTimed);
  }

  void RefuseNewest() {
    const absl::MutexLock lock(mutex_);
    if (finished()) return;
    const Options& options = backend_.options;
    requests_.back().outcome = absl::ResourceExhaustedError(absl::StrCat(
        "the server is overloaded: --max_inflight_bytes (",
        FormatByteCount(options.max_inflight_bytes), ") is taken and --max_queued_calls (",
        options.max_queued_calls, ") are waiting; try again later"));
    Flush();
  }

  void OnRequest(bool ok) override {
    std::shared_ptr<Exchange> exchange;
    {
      const absl::MutexLock lock(mutex_);
      if (finished()) return;
      exchange = requests_.back().exchange;
      if (!ok && route_.streamed) {
        requests_.pop_back();
        if (!ending_) ending_ = absl::OkStatus();
        return Flush();
      }
      requests_.back().received = ok;
      requests_.back().trace.timeline.Enter(Stage::kWait);
    }
    if (!ok) return Settle(*exchange, NoRequest());
    exchange->NoteArrival();
    if (!exchange->compressed()) return Accept(exchange);
    // Its real size is unknown, so it asks for the most that any request may have.
    AwaitMemory(exchange, backend_.budget->max_claim_bytes(), &ConvertCall::Inflate);
  }

  void Inflate(const std::shared_ptr<Exchange>& exchange) {
    const absl::Status status = exchange->Inflate();
    status.ok() ? Accept(exchange) : Settle(*exchange, status);
  }

  void Accept(const std::shared_ptr<Exchange>& exchange) {
    const absl::StatusOr<int64_t> bytes = exchange->Accept();
    if (!bytes.ok()) return Settle(*exchange, bytes.status());
    AwaitMemory(exchange, *bytes, &ConvertCall::Submit);
  }

  // A step that takes long runs on a thread that serves no socket.
  void AwaitMemory(const std::shared_ptr<Exchange>& exchange, int64_t bytes, Step then) {
    if (bytes > backend_.budget->max_claim_bytes()) {
      return Settle(*exchange,
                    absl::ResourceExhaustedError(absl::StrCat(
                        "the request needs ", bytes, " bytes of memory, but --max_message_bytes ",
                        "and --max_inflight_bytes allow one ", backend_.budget->max_claim_bytes(),
                        "; send the tensor in pieces")));
    }
    const Budget::Answer answer =
        backend_.budget->Resize(exchange->claim(), bytes, exchange->received_bytes(),
                                [weak = weak_from_this(), then](Budget::Answer late) {
                                  if (const auto call = weak.lock())
                                    static_cast<ConvertCall&>(*call).OnMemory(late, then);
                                });
    if (answer == Budget::Answer::kGranted && !exchange->is_slow_to_prepare()) {
      return (this->*then)(exchange);
    }
    if (answer != Budget::Answer::kQueued) OnMemory(answer, then);
  }

  void OnMemory(Budget::Answer answer, Step then) {
    answer == Budget::Answer::kGranted ? RunElsewhere(then) : RefuseNewest();
  }

  // On the newest request, unless the call has ended by then.
  void RunElsewhere(Step step) {
    backend_.slow_work.RunElsewhere([call = Self<ConvertCall>(), step] {
      absl::ReleasableMutexLock lock(call->mutex_);
      if (call->finished()) return;
      const std::shared_ptr<Exchange> exchange = call->requests_.back().exchange;
      lock.Release();
      (*call.*step)(exchange);
    });
  }

  void Submit(const std::shared_ptr<Exchange>& exchange) {
    absl::StatusOr<std::shared_ptr<engine::Job>> job = exchange->MakeJob(
        [call = Self<ConvertCall>(), exchange](const absl::StatusOr<engine::JobResult>& result) {
          call->OnConverted(*exchange, result);
        });
    if (!job.ok()) return Settle(*exchange, job.status());
    {
      const absl::MutexLock lock(mutex_);
      if (finished()) return;
      Request& request = requests_.back();
      request.job = *job;
      request.trace.record = exchange->record();
      request.trace.timeline.Enter(Stage::kQueue);
      receiving_ = !route_.streamed;
    }
    if (route_.streamed) Receive();
    if (&exchange->batcher() == &backend_.long_jobs)
      return backend_.long_jobs.Submit(*std::move(job));
    backend_.slow_work.Submit(*std::move(job));
  }

  void OnConverted(Exchange& exchange, const absl::StatusOr<engine::JobResult>& result) {
    const absl::StatusOr<int64_t> bytes =
        result.ok() ? exchange.WriteReply(*result) : result.status();
    // For a small request, this is not worth a lock that all threads share.
    if (bytes.ok() && exchange.needed_bytes() > Budget::kCallBytes) {
      backend_.budget->KeepForReply(exchange.claim(), *bytes);
    }
    Settle(exchange, bytes.status());
  }

  void Settle(const Exchange& exchange, const absl::Status& outcome) {
    const absl::MutexLock lock(mutex_);
    if (finished()) return;
    for (Request& request : requests_) {
      if (request.exchange.get() != &exchange) continue;
      request.outcome = outcome;
      request.trace.record = exchange.record();
      request.trace.timeline.SplitQueueTime(exchange.record().queued);
      request.trace.timeline.Enter(Stage::kSend);
    }
    Flush();
  }

  // Sends the oldest request's reply if it is ready, or ends the call if nothing more can come.
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finished() || writing()) return;
    if (ending_ && (requests_.empty() || !requests_.front().received)) return FinishWith(*ending_);
    if (requests_.empty() || !requests_.front().outcome) return;
    const Request& request = requests_.front();
    if (!request.outcome->ok()) return FinishWith(*request.outcome);
    backend_.metrics.Record(request.trace.record);
    route_.streamed ? Write(request.exchange->message()) : WriteLast(request.exchange->message());
  }

  void OnReplySent() override {
    {
      std::list<Request> answered;
      const absl::MutexLock lock(mutex_);
      answered.splice(answered.end(), requests_, requests_.begin());
      Trace& trace = answered.front().trace;
      trace.timeline.Update();
      if (!slowest_ || ServerTime(trace) > ServerTime(*slowest_)) slowest_ = trace;
      EndWrite();
      Flush();
    }
    Receive();
  }

  // A failed call counts once, under the request that was next to be answered.
  void OnFailure(const absl::Status& status) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    RequestRecord record{.code = status.code()};
    if (!requests_.empty()) record.cast = requests_.front().trace.record.cast;
    backend_.metrics.Record(record);
  }

  // While a stream's request is being received, the stream may only be idle.
  absl::Duration ServerTime(const Trace& trace) const {
    const absl::Duration receiving = trace.timeline.spent(Stage::kReceive);
    return trace.timeline.total() - (route_.streamed ? receiving : absl::ZeroDuration());
  }

  // Of the request that was in progress as the call ended, or else of a stream's slowest.
  std::optional<Trace> TraceToLog() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    if (requests_.empty()) return slowest_;
    Trace trace = requests_.front().trace;
    trace.timeline.Update();
    return trace;
  }

  bool WasSlow() const override ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    const std::optional<Trace> trace = TraceToLog();
    return trace && ServerTime(*trace) >= backend_.options.slow_call_threshold;
  }

  void Describe(LogFields& fields) const override ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    const std::optional<Trace> trace = TraceToLog();
    if (!trace) return;
    const RequestRecord& record = trace->record;
    fields.emplace_back("input_dtype", std::string(TypeLabel(record.cast.from)));
    fields.emplace_back("output_dtype", std::string(TypeLabel(record.cast.to)));
    fields.emplace_back("elements", record.elements);
    fields.emplace_back("request_bytes", record.request_bytes);
    trace->timeline.Describe(fields);
  }

  void CleanUp() override {
    std::list<Request> requests;
    {
      const absl::MutexLock lock(mutex_);
      requests.swap(requests_);
    }
    for (const Request& request : requests) {
      const std::shared_ptr<engine::Job> job = request.outcome ? nullptr : request.job.lock();
      if (job != nullptr) request.exchange->batcher().Cancel(job, absl::CancelledError());
    }
  }

  const Route route_;
  std::list<Request> requests_ ABSL_GUARDED_BY(mutex_);
  bool receiving_ ABSL_GUARDED_BY(mutex_) = false;  // The newest request is short of Submit.
  // The status to finish with, once the requests that were received are answered.
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mutex_);
  std::optional<Trace> slowest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<Call> MakeConvertCall(Backend& backend,
                                      grpc::GenericCallbackServerContext& context) {
  return std::make_shared<ConvertCall>(backend, context, /*streamed=*/false);
}

std::shared_ptr<Call> MakeConvertStreamCall(Backend& backend,
                                            grpc::GenericCallbackServerContext& context) {
  return std::make_shared<ConvertCall>(backend, context, /*streamed=*/true);
}

}  // namespace narrowcast::server
