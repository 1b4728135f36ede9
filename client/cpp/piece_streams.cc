#include "narrowcast/client/cpp/piece_streams.h"

#include <algorithm>
#include <deque>
#include <set>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "narrowcast/client/cpp/piece_messages.h"
#include "narrowcast/engine/scale_store.h"
#include "narrowcast/proto/grpc_status.h"

namespace narrowcast::internal {
namespace {

// What the streams of one call share. Thread-safe.
class SharedCall {
 public:
  SharedCall(const engine::Request& request, engine::Cutter& cutter)
      : request_(request), cutter_(cutter), pieces_(cutter.pieces()) {}

  int64_t pieces() const { return pieces_.size(); }

  v1::ConvertRequest Message(int64_t index) const {
    engine::PieceTask prepared{.piece = pieces_[index]};
    cutter_.Prepare(prepared).IgnoreError();  // Only GPU memory can make it fail.
    return MessageForPiece(request_, prepared);
  }

  absl::Status Join(int64_t index, const v1::ConvertResponse& reply) {
    engine::PieceTask done{.piece = pieces_[index]};
    cutter_.PrepareResults(done);
    ABSL_RETURN_IF_ERROR(TakeReply(reply, done.task));
    ABSL_RETURN_IF_ERROR(cutter_.Join(done));
    const absl::MutexLock lock(mutex_);
    for (const std::string_view name : absl::StrSplit(reply.device(), ',')) devices_.emplace(name);
    return absl::OkStatus();
  }

  std::string devices() const {
    const absl::MutexLock lock(mutex_);
    return absl::StrJoin(devices_, ",");
  }

 private:
  const engine::Request& request_;
  engine::Cutter& cutter_;
  const engine::PieceList pieces_;
  mutable absl::Mutex mutex_;
  std::set<std::string> devices_ ABSL_GUARDED_BY(mutex_);
};

// The pieces that no stream has. Thread-safe.
class Backlog {
 public:
  explicit Backlog(int64_t pieces) : end_(pieces) {}

  std::optional<int64_t> Take() {
    const absl::MutexLock lock(mutex_);
    const int64_t piece =
        returned_.empty() ? next_++ : returned_.extract(returned_.begin()).value();
    return piece < end_ ? std::optional(piece) : std::nullopt;
  }

  void Return(const std::deque<int64_t>& pieces) {
    const absl::MutexLock lock(mutex_);
    returned_.insert(pieces.begin(), pieces.end());
  }

  // Only an element out of range can be outdone, by an earlier one.
  void Fail(int64_t piece, const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (piece >= end_) return;
    end_ = absl::IsOutOfRange(status) ? piece : 0;
    status_ = status;
  }

  absl::Status status() const {
    const absl::MutexLock lock(mutex_);
    return status_;
  }

 private:
  mutable absl::Mutex mutex_;
  int64_t next_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t end_ ABSL_GUARDED_BY(mutex_);
  std::set<int64_t> returned_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

// One call of ConvertStream. Flow control bounds how far its writer runs ahead of its reader.
class PieceStream {
 public:
  PieceStream(v1::ConverterService::Stub& stub, Retries& retries, SharedCall& call)
      : retries_(retries), call_(call) {
    retries.Prepare(context_);
    stream_ = stub.ConvertStream(&context_);
  }

  // Sends `first`, and then more until the backlog is empty or the stream fails.
  absl::Status Run(int64_t first, Backlog& backlog) {
    std::thread writer([&] { Write(first, backlog); });
    absl::Status status = Read();
    if (!status.ok()) context_.TryCancel();
    writer.join();
    status.Update(wire::FromGrpc(stream_->Finish()));
    return status.ok() ? absl::UnavailableError("the stream ended early") : status;
  }

  std::deque<int64_t> TakeUnanswered() {
    const absl::MutexLock lock(mutex_);
    return std::move(unanswered_);
  }

 private:
  void Write(int64_t first, Backlog& backlog) {
    v1::ConvertStreamRequest message;
    for (std::optional<int64_t> piece = first; piece; piece = backlog.Take()) {
      {
        const absl::MutexLock lock(mutex_);
        unanswered_.push_back(*piece);
      }
      *message.mutable_piece() = call_.Message(*piece);
      if (!stream_->Write(message)) return;
    }
    stream_->WritesDone();
  }

  absl::Status Read() {
    for (v1::ConvertStreamResponse message; stream_->Read(&message);) {
      absl::ReleasableMutexLock lock(mutex_);
      if (unanswered_.empty()) continue;
      const int64_t piece = unanswered_.front();
      lock.Release();
      ABSL_RETURN_IF_ERROR(call_.Join(piece, message.piece()));
      retries_.Reset();
      const absl::MutexLock again(mutex_);
      unanswered_.pop_front();
    }
    return absl::OkStatus();
  }

  Retries& retries_;
  SharedCall& call_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ConvertStreamRequest, v1::ConvertStreamResponse>>
      stream_;
  absl::Mutex mutex_;
  std::deque<int64_t> unanswered_ ABSL_GUARDED_BY(mutex_);
};

void Work(Channels& channels, Retries retries, SharedCall& call, Backlog& backlog) {
  while (const std::optional<int64_t> first = backlog.Take()) {
    PieceStream stream(channels.Next(), retries, call);
    const absl::Status status = stream.Run(*first, backlog);
    const std::deque<int64_t> unanswered = stream.TakeUnanswered();
    if (unanswered.empty()) continue;
    const std::optional<absl::Duration> wait = retries.After(status);
    if (!wait) backlog.Fail(unanswered.front(), status);
    backlog.Return(unanswered);
    absl::SleepFor(wait.value_or(absl::ZeroDuration()));
  }
}

}  // namespace

absl::StatusOr<engine::Result> StreamPieces(Channels& channels, const Retries& retries,
                                            const engine::Request& request,
                                            const engine::Conversion& conversion,
                                            int64_t piece_bytes, uint8_t* output) {
  constexpr int64_t kPartialBlockBytes = 32;  // A piece may start and end inside a block.
  constexpr int kMeasuringThreads = 8;        // More do not read memory any faster.
  constexpr int64_t kMostStreams = 64;
  engine::ScaleStore scales;
  ABSL_RETURN_IF_ERROR(scales.Load(conversion, request.scaling));
  engine::Cutter cutter(scales.MakeTask(request, engine::TensorBytes(request.input.data),
                                        {output, conversion.output_bytes()}));
  const engine::Cost cost = engine::Cost::OnWire(cutter.whole());
  cutter.Cut(cost, piece_bytes - kPartialBlockBytes);
  ABSL_RETURN_IF_ERROR(cutter.MeasureAll(kMeasuringThreads));
  if (HasWideWindow(conversion.scaled.search) && conversion.elements() > 0 &&
      cost.Of(cutter.PieceAt(0)) > piece_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "importance has ", request.scaling.importance->data.size(),
        " bytes, which leaves no room for rows in the server's largest message of ", piece_bytes,
        "; quantize without a server, give windows of moments, or raise the server's limit"));
  }

  SharedCall call(request, cutter);
  Backlog backlog(call.pieces());
  std::vector<std::jthread> workers(
      std::min({call.pieces(), int64_t{channels.size()}, kMostStreams}));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] { Work(channels, retries, call, backlog); });
  }
  workers.clear();
  ABSL_RETURN_IF_ERROR(channels.Explain(backlog.status(), retries));

  ABSL_ASSIGN_OR_RETURN(const engine::Totals totals, cutter.Finish());
  engine::Result result = scales.TakeResult(request, conversion, totals, call.devices());
  result.output = {request.to, conversion.shape};
  return result;
}

}  // namespace narrowcast::internal
