#include "narrowcast/server/transport/socket_endpoint.h"

#include <sys/socket.h>

#include <cerrno>
#include <climits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"

namespace narrowcast::server {
namespace {

using Address = ee::EventEngine::ResolvedAddress;
using OnDone = absl::AnyInvocable<void(absl::Status)>;

Address AddressOf(const Descriptor& socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  ask(socket.get(), address, &size);
  return {address, size};
}

absl::Status Closed() { return absl::UnavailableError("the connection is closed"); }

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

// Each transfer keeps it alive until that has ended.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Descriptor socket, const Poller& poller, ReceivePool& pool)
      : socket_(std::move(socket)), poller_(poller), pool_(pool) {}

  void Close() {
    closed_ = true;
    shutdown(socket_.get(), SHUT_RDWR);
  }

  void StartRead(OnDone done, ee::SliceBuffer& into) {
    read_.Start(std::move(done), into);
    poller_.Post(Turn::Stage::kRead, Step(&Connection::ReadOrHandOver));
  }

  void StartWrite(OnDone done, ee::SliceBuffer& data) {
    write_.Start(std::move(done), data);
    poller_.Post(Turn::Stage::kWrite, Step(&Connection::Write));
  }

 private:
  absl::AnyInvocable<void()> Step(void (Connection::*method)()) {
    return [self = shared_from_this(), method] { (*self.*method)(); };
  }

  // Reading on saves a wake-up. But another thread can read while this one converts, and with no
  // thread idle, other connections may be waiting.
  void ReadOrHandOver() {
    Turn::Has(Turn::Stage::kSlow) || !poller_.has_idle_thread() ? AwaitReadable() : Read();
  }

  void AwaitReadable() {
    absl::Status status = poller_.Await(readable_, Step(&Connection::Read));
    if (!status.ok()) read_.End(std::move(status));
  }

  void Read() {
    const ssize_t received = closed_ ? 0 : pool_.Receive(socket_.get(), read_.slices());
    if (received < 0 && errno == EAGAIN) return AwaitReadable();
    read_.End(received > 0 ? absl::OkStatus() : Closed());
  }

  void Write() {
    grpc_slice_buffer& outgoing = write_.slices();
    while (outgoing.length > 0) {
      absl::InlinedVector<iovec, 128> parts(std::min<size_t>(outgoing.count, IOV_MAX));
      for (size_t i = 0; i < parts.size(); ++i) {
        grpc_slice& slice = outgoing.slices[i];
        parts[i] = {GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice)};
      }
      const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
      const ssize_t sent = sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0) return errno == EAGAIN ? AwaitWritable() : write_.End(Closed());
      if (std::cmp_equal(sent, outgoing.length)) break;
      ee::SliceBuffer gone;
      grpc_slice_buffer_move_first(&outgoing, sent, gone.c_slice_buffer());
    }
    write_.End(absl::OkStatus());
  }

  void AwaitWritable() {
    absl::Status status = poller_.Await(writable_, Step(&Connection::Write));
    if (!status.ok()) write_.End(std::move(status));
  }

  const Descriptor socket_;
  const Poller& poller_;
  ReceivePool& pool_;
  std::atomic<bool> closed_ = false;

  Poller::Watch readable_{socket_.get(), Poller::Watch::Until::kReadable};
  Transfer read_;
  Poller::Watch writable_{socket_.get(), Poller::Watch::Until::kWritable};
  Transfer write_;
};

class SocketEndpoint final : public ee::EventEngine::Endpoint {
 public:
  SocketEndpoint(Descriptor socket, const Poller& poller, ReceivePool& pool)
      : peer_(AddressOf(socket, getpeername)),
        local_(LocalAddressOf(socket)),
        connection_(std::make_shared<Connection>(std::move(socket), poller, pool)) {}
  ~SocketEndpoint() override { connection_->Close(); }

  bool Read(OnDone done, ee::SliceBuffer* into, ReadArgs /*arguments*/) override {
    connection_->StartRead(std::move(done), *into);
    return false;
  }

  bool Write(OnDone done, ee::SliceBuffer* data, WriteArgs /*arguments*/) override {
    connection_->StartWrite(std::move(done), *data);
    return false;
  }

  const Address& GetPeerAddress() const override { return peer_; }
  const Address& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const Address peer_;
  const Address local_;
  const std::shared_ptr<Connection> connection_;
};

}  // namespace

std::unique_ptr<ee::EventEngine::Endpoint> MakeSocketEndpoint(Descriptor socket,
                                                              const Poller& poller,
                                                              ReceivePool& pool) {
  return std::make_unique<SocketEndpoint>(std::move(socket), poller, pool);
}

Address LocalAddressOf(const Descriptor& socket) { return AddressOf(socket, getsockname); }

}  // namespace narrowcast::server
