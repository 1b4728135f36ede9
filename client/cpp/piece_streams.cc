#include "narrowcast/client/cpp/piece_streams.h"

#include <algorithm>
#include <deque>
#include <set>
#include <thread>

#include "narrowcast/wire/status.h"

namespace narrowcast::internal {
namespace {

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
  PieceStream(v1::ConverterService::Stub& stub, Retries& retries, Cutter& cutter)
      : retries_(retries), cutter_(cutter) {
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
      *message.mutable_piece() = cutter_.Request(*piece);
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
      NARROWCAST_RETURN_IF_ERROR(cutter_.Absorb(piece, message.piece()));
      retries_.Reset();
      const absl::MutexLock again(mutex_);
      unanswered_.pop_front();
    }
    return absl::OkStatus();
  }

  Retries& retries_;
  Cutter& cutter_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ConvertStreamRequest, v1::ConvertStreamResponse>>
      stream_;
  absl::Mutex mutex_;
  std::deque<int64_t> unanswered_ ABSL_GUARDED_BY(mutex_);
};

void Work(Channels& channels, Retries retries, Cutter& cutter, Backlog& backlog) {
  while (const std::optional<int64_t> first = backlog.Take()) {
    PieceStream stream(channels.Next(), retries, cutter);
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

absl::Status StreamPieces(Channels& channels, const Retries& retries, Cutter& cutter) {
  constexpr int64_t kMostStreams = 64;
  Backlog backlog(cutter.pieces());
  std::vector<std::jthread> workers(
      std::min({cutter.pieces(), int64_t{channels.size()}, kMostStreams}));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] { Work(channels, retries, cutter, backlog); });
  }
  workers.clear();
  return channels.Explain(backlog.status(), retries);
}

}  // namespace narrowcast::internal
