#include "narrowcast/server/transport/socket_endpoint.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <climits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "narrowcast/server/log/log.h"
#include "narrowcast/server/transport/frame_meter.h"
#include "narrowcast/server/transport/listening_socket.h"

namespace narrowcast::server {
namespace {

using OnDone = absl::AnyInvocable<void(absl::Status)>;

SocketAddress AddressFor(const Peer& peer) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::to_string(peer.id()).copy(address.sun_path, sizeof(address.sun_path) - 1);
  return {reinterpret_cast<const sockaddr*>(&address), sizeof(address)};
}

// A read or a write. gRPC starts the next, on any thread, only once this one has ended.
class Transfer {
 public:
  void Start(OnDone done, ee::SliceBuffer& slices) {
    CHECK(!under_way_.exchange(true));
    done_ = std::move(done);
    slices_ = slices.c_slice_buffer();
  }

  grpc_slice_buffer& slices() const { return *slices_; }

  void End(absl::Status status) {
    OnDone done = std::move(done_);
    under_way_ = false;
    done(std::move(status));
  }

 private:
  std::atomic<bool> under_way_ = false;
  OnDone done_;
  grpc_slice_buffer* slices_ = nullptr;
};

// It shakes hands first, and holds gRPC's first read and write back until that has ended. Each
// step that is posted or that waits keeps it alive.
//
// gRPC closes no connection while a write is under way, whatever its own timers say. So a handshake
// or a write that has stopped must be ended here.
class Connection final : public Link, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Descriptor socket, SSL_CTX* tls, const Sockets& sockets)
      : socket_(std::move(socket)),
        stream_(tls == nullptr ? MakePlainStream(socket_.get())
                               : MakeTlsStream(socket_.get(), *tls)),
        sockets_(sockets),
        shaken_(tls == nullptr) {}
  ~Connection() override { peer_->ChargeBuffer(-charged_unsent_bytes_); }

  const Peer& Open(std::string address) {
    peer_ = sockets_.peers->Add(std::move(address), weak_from_this());
    meter_.emplace(peer_);
    open_ = true;
    if (hung_up_) peer_->Close();
    if (!shaken_) {
      const absl::Status status =
          sockets_.poller.Await(readable_, Step(&Connection::BeginHandshake));
      if (!status.ok()) sockets_.poller.Post(Turn::Stage::kRead, Step(&Connection::BeginHandshake));
    }
    return *peer_;
  }

  // Whatever waits for the socket, or for room to read it, then finds it ready, and fails.
  void HangUp(bool discard) override {
    hung_up_ = true;
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    if (discard) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    shutdown(socket_.get(), SHUT_RDWR);
    if (open_) peer_->Close();
  }

  void Inspect(absl::Time now) override {
    if (!open_) return;
    ChargeUnsentBytes();
    const absl::Time cutoff = now - sockets_.patience;
    const bool unshaken = !shaken_ && accepted_ < cutoff;
    if (!unshaken && absl::FromUnixNanos(write_blocked_since_) >= cutoff) return;
    sockets_.peers->Evict(peer_->id(),
                          absl::StrCat(unshaken ? "it did not finish its TLS handshake in "
                                                : "it has read nothing for ",
                                       absl::FormatDuration(sockets_.patience)));
  }

  void Close() {
    HangUp(/*discard=*/false);
    sockets_.peers->Remove(*peer_);
  }

  void StartRead(OnDone done, ee::SliceBuffer& into) {
    read_.Start(std::move(done), into);
    PostAfterHandshake(Turn::Stage::kRead, &Connection::ReadOrHandOver);
  }

  void StartWrite(OnDone done, ee::SliceBuffer& data) {
    write_.Start(std::move(done), data);
    PostAfterHandshake(Turn::Stage::kWrite, &Connection::Write);
  }

 private:
  using Method = void (Connection::*)();

  // OpenSSL takes a buffer for whatever length the client's first message states.
  static constexpr int64_t kHandshakeBytes = int64_t{160} << 10;
  static constexpr int64_t kNever = INT64_MAX;

  absl::AnyInvocable<void()> Step(Method method) {
    return [self = shared_from_this(), method] { (*self.*method)(); };
  }

  void PostAfterHandshake(Turn::Stage stage, Method method) {
    if (!shaken_) {
      const absl::MutexLock lock(mutex_);
      if (!shaken_) return held_back_.push_back(method);
    }
    sockets_.poller.Post(stage, Step(method));
  }

  // Once the client has sent something.
  void BeginHandshake() {
    if (!peer_->MayReceive()) return AwaitRoom(&Connection::BeginHandshake);
    peer_->ChargeBuffer(kHandshakeBytes);
    Handshake();
  }

  void Handshake() {
    using enum ByteStream::Progress;
    absl::StatusOr<ByteStream::Progress> progress = stream_->Handshake();
    if (progress.ok() && *progress != kDone) {
      const absl::Status status = sockets_.poller.Await(
          *progress == kAwaitReadable ? readable_ : writable_, Step(&Connection::Handshake));
      if (status.ok()) return;
      progress = status;
    }
    peer_->ChargeBuffer(-kHandshakeBytes);
    if (!progress.ok()) HangUp(/*discard=*/false);
    if (!progress.ok() && !absl::IsCancelled(progress.status())) {
      sockets_.peers->CountFailedHandshake();
      Report(LogLevel::kWarning, "TLS handshake failed", progress.status());
    }
    const absl::MutexLock lock(mutex_);
    shaken_ = true;
    for (const Method method : held_back_) Turn::Add(Turn::Stage::kCallback, Step(method));
  }

  // Reading on saves a wake-up. But another thread can read while this one converts, and with no
  // thread idle, other connections may be waiting. A connection is paused only once it has data,
  // so that a paused one is never just idle.
  void ReadOrHandOver() {
    const bool hand_over =
        Turn::Has(Turn::Stage::kSlow) || !sockets_.poller.has_idle_thread() || !peer_->MayReceive();
    if (!hand_over || hung_up_) return Read();
    // No event will come for input that has already left the socket.
    const bool has_input = received_.Count() > 0 || stream_->has_buffered_input();
    has_input ? sockets_.poller.PostElsewhere(Step(&Connection::Read)) : AwaitReadable();
  }

  void AwaitReadable() {
    absl::Status status = sockets_.poller.Await(readable_, Step(&Connection::Read));
    if (!status.ok()) Fail(read_, std::move(status));
  }

  void AwaitRoom(Method then) {
    peer_->AwaitRoom([self = shared_from_this(), then] {
      self->sockets_.poller.PostElsewhere(self->Step(then));
    });
  }

  void Read() {
    if (hung_up_) return read_.End(HungUp());
    if (!peer_->MayReceive()) return AwaitRoom(&Connection::Read);
    grpc_slice_buffer& received = *received_.c_slice_buffer();
    if (received.count == 0) {
      const absl::StatusOr<size_t> bytes = sockets_.pool.Receive(*stream_, peer_, received);
      if (!bytes.ok()) return Fail(read_, bytes.status());
      if (*bytes == 0) return AwaitReadable();
      peer_->CountTraffic(static_cast<int64_t>(*bytes));
    }
    const absl::Status status = meter_->Pass(received, read_.slices());
    if (status.ok()) return read_.End(status);
    grpc_slice_buffer_reset_and_unref(&read_.slices());
    sockets_.peers->Evict(peer_->id(), status.message());
    read_.End(HungUp());
  }

  void Write() {
    write_blocked_since_.store(kNever, std::memory_order_relaxed);
    if (hung_up_) return write_.End(HungUp());
    grpc_slice_buffer& outgoing = write_.slices();
    while (outgoing.length > 0) {
      absl::InlinedVector<iovec, 128> parts(std::min<size_t>(outgoing.count, IOV_MAX));
      for (size_t i = 0; i < parts.size(); ++i) {
        grpc_slice& slice = outgoing.slices[i];
        parts[i] = {GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice)};
      }
      const absl::StatusOr<size_t> sent = stream_->Write(parts);
      if (!sent.ok()) return Fail(write_, sent.status());
      if (*sent == 0) return AwaitWritable();
      peer_->CountTraffic(static_cast<int64_t>(*sent));
      has_written_.store(true, std::memory_order_relaxed);
      if (*sent == outgoing.length) break;
      ee::SliceBuffer gone;
      grpc_slice_buffer_move_first(&outgoing, *sent, gone.c_slice_buffer());
    }
    meter_->NoteWriteEnded();
    write_.End(absl::OkStatus());
  }

  void AwaitWritable() {
    write_blocked_since_ = absl::GetCurrentTimeNanos();
    meter_->NoteWriteBlocked();
    absl::Status status = sockets_.poller.Await(writable_, Step(&Connection::Write));
    if (!status.ok()) Fail(write_, std::move(status));
  }

  // The kernel's copy of replies counts toward the cgroup's limit too. What is only passing through
  // is left out.
  void ChargeUnsentBytes() {
    if (!has_written_.exchange(false) && unsent_bytes_ == 0) return;
    int unsent = 0;
    ioctl(socket_.get(), SIOCOUTQ, &unsent);
    const int64_t lasting = std::min(unsent, std::exchange(unsent_bytes_, unsent));
    peer_->ChargeBuffer(lasting - std::exchange(charged_unsent_bytes_, lasting));
  }

  static absl::Status HungUp() {
    return absl::UnavailableError("the server closed the connection");
  }

  // It is news only if it cuts calls off.
  void Fail(Transfer& transfer, absl::Status status) {
    Report(peer_->calls() > 0 ? LogLevel::kInfo : LogLevel::kDebug, "connection ended", status);
    transfer.End(std::move(status));
  }

  void Report(LogLevel level, std::string_view event, const absl::Status& cause) const {
    Log(level, event, {{"peer", peer_->address()}, {"reason", std::string(cause.message())}});
  }

  const Descriptor socket_;
  const std::unique_ptr<ByteStream> stream_;
  const Sockets sockets_;
  const absl::Time accepted_ = absl::Now();
  // Set before any step runs. Until open_, only HangUp and Inspect can be called.
  std::shared_ptr<Peer> peer_;
  std::optional<FrameMeter> meter_;
  std::atomic<bool> open_ = false;
  std::atomic<bool> hung_up_ = false;

  absl::Mutex mutex_;
  std::atomic<bool> shaken_;  // Set under the lock.
  std::vector<Method> held_back_ ABSL_GUARDED_BY(mutex_);

  Poller::Watch readable_{socket_.get(), Poller::Watch::Until::kReadable};
  Transfer read_;
  ee::SliceBuffer received_;  // What the meter has not yet passed on.
  Poller::Watch writable_{socket_.get(), Poller::Watch::Until::kWritable};
  Transfer write_;
  std::atomic<int64_t> write_blocked_since_ = kNever;  // In nanoseconds.
  std::atomic<bool> has_written_ = false;              // Since the last inspection.
  int unsent_bytes_ = 0;                               // At the last inspection.
  int64_t charged_unsent_bytes_ = 0;
};

class SocketEndpoint final : public ee::EventEngine::Endpoint {
 public:
  SocketEndpoint(Descriptor socket, std::string address, SSL_CTX* tls, const Sockets& sockets)
      : local_(LocalAddressOf(socket)),
        connection_(std::make_shared<Connection>(std::move(socket), tls, sockets)),
        peer_(AddressFor(connection_->Open(std::move(address)))) {}
  ~SocketEndpoint() override { connection_->Close(); }

  bool Read(OnDone done, ee::SliceBuffer* into, ReadArgs /*arguments*/) override {
    connection_->StartRead(std::move(done), *into);
    return false;
  }

  bool Write(OnDone done, ee::SliceBuffer* data, WriteArgs /*arguments*/) override {
    connection_->StartWrite(std::move(done), *data);
    return false;
  }

  const SocketAddress& GetPeerAddress() const override { return peer_; }
  const SocketAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const SocketAddress local_;
  const std::shared_ptr<Connection> connection_;
  const SocketAddress peer_;
};

}  // namespace

std::unique_ptr<ee::EventEngine::Endpoint> MakeSocketEndpoint(Descriptor socket,
                                                              std::string address, SSL_CTX* tls,
                                                              const Sockets& sockets) {
  return std::make_unique<SocketEndpoint>(std::move(socket), std::move(address), tls, sockets);
}

std::optional<uint64_t> PeerIdIn(std::string_view grpc_peer) {
  uint64_t id = 0;
  const bool found = absl::ConsumePrefix(&grpc_peer, "unix:") && absl::SimpleAtoi(grpc_peer, &id);
  return found ? std::optional(id) : std::nullopt;
}

}  // namespace narrowcast::server
