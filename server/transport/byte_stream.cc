#include "narrowcast/server/transport/byte_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "absl/synchronization/mutex.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/tls_files.h"

namespace narrowcast::server {
namespace {

absl::Status ClosedByPeer() { return absl::UnavailableError("the peer closed the connection"); }

absl::Status SocketError(int error) {
  return absl::UnavailableError(
      absl::StrCat("the connection failed: ", std::generic_category().message(error)));
}

class PlainStream final : public ByteStream {
 public:
  explicit PlainStream(int socket) : socket_(socket) {}

  absl::StatusOr<size_t> Read(std::span<iovec> into) override {
    msghdr message{.msg_iov = into.data(), .msg_iovlen = into.size()};
    const ssize_t received = recvmsg(socket_, &message, MSG_DONTWAIT);
    return received == 0 ? ClosedByPeer() : Outcome(received);
  }

  absl::StatusOr<size_t> Write(std::span<iovec> from) override {
    const msghdr message{.msg_iov = from.data(), .msg_iovlen = from.size()};
    return Outcome(sendmsg(socket_, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
  }

 private:
  static absl::StatusOr<size_t> Outcome(ssize_t moved) {
    if (moved < 0 && errno != EAGAIN) return SocketError(errno);
    return std::max<ssize_t>(moved, 0);
  }

  const int socket_;
};

class TlsStream final : public ByteStream {
 public:
  TlsStream(int socket, SSL_CTX& context) : tls_(SSL_new(&context), SSL_free) {
    if (tls_ != nullptr && SSL_set_fd(tls_.get(), socket) != 1) tls_.reset();
  }

  absl::StatusOr<Progress> Handshake() override {
    const absl::MutexLock lock(mutex_);
    if (tls_ == nullptr) return absl::ResourceExhaustedError(wire::TakeTlsError());
    absl::StatusOr<Progress> progress = Outcome(SSL_accept(tls_.get()));
    const bool silent = BIO_number_read(SSL_get_rbio(tls_.get())) == 0;
    return !progress.ok() && silent ? absl::CancelledError(progress.status().message()) : progress;
  }

  absl::StatusOr<size_t> Read(std::span<iovec> into) override {
    const absl::MutexLock lock(mutex_);
    size_t total = 0;
    for (const iovec& room : into) {
      for (size_t filled = 0, got = 0; filled < room.iov_len; filled += got, total += got) {
        const absl::StatusOr<Progress> progress = Outcome(SSL_read_ex(
            tls_.get(), static_cast<char*>(room.iov_base) + filled, room.iov_len - filled, &got));
        if (!progress.ok() && total == 0) return progress.status();
        if (!progress.ok() || *progress != Progress::kDone) return total;
      }
    }
    return total;
  }

  // gRPC's slices are often a few bytes long, so they are joined into whole records.
  absl::StatusOr<size_t> Write(std::span<iovec> from) override {
    const absl::MutexLock lock(mutex_);
    std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record;
    size_t total = 0;
    size_t offset = 0;  // Into the first of `from`.
    while (!from.empty()) {
      size_t size = 0;
      while (size < record.size() && !from.empty()) {
        const size_t taken = std::min(record.size() - size, from[0].iov_len - offset);
        std::memcpy(&record[size], static_cast<const char*>(from[0].iov_base) + offset, taken);
        size += taken;
        offset = offset + taken == from[0].iov_len ? 0 : offset + taken;
        if (offset == 0) from = from.subspan(1);
      }
      ABSL_ASSIGN_OR_RETURN(const Progress progress,
                            Outcome(SSL_write(tls_.get(), record.data(), static_cast<int>(size))));
      if (progress != Progress::kDone) break;
      total += size;
    }
    return total;
  }

  bool has_buffered_input() override {
    const absl::MutexLock lock(mutex_);
    return SSL_has_pending(tls_.get()) == 1;
  }

 private:
  // It leaves this thread's OpenSSL errors empty, which the next call's outcome depends on.
  absl::StatusOr<Progress> Outcome(int result) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (result > 0) return Progress::kDone;
    const int error = errno;
    const int kind = SSL_get_error(tls_.get(), result);
    if (kind == SSL_ERROR_WANT_READ) return Progress::kAwaitReadable;
    if (kind == SSL_ERROR_WANT_WRITE) return Progress::kAwaitWritable;
    const int reason = ERR_GET_REASON(ERR_peek_last_error());
    const std::string text = wire::TakeTlsError();
    if (kind == SSL_ERROR_ZERO_RETURN) return ClosedByPeer();
    if (kind == SSL_ERROR_SYSCALL) return SocketError(error);
    if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_HTTP_REQUEST) {
      return absl::UnavailableError("the client does not use TLS");
    }
    const long verdict = SSL_get_verify_result(tls_.get());
    if (verdict == X509_V_OK) return absl::UnavailableError(text);
    return absl::UnavailableError(absl::StrCat(text, ": ", X509_verify_cert_error_string(verdict)));
  }

  absl::Mutex mutex_;
  std::unique_ptr<SSL, decltype(&SSL_free)> tls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<ByteStream> MakePlainStream(int socket) {
  return std::make_unique<PlainStream>(socket);
}

std::unique_ptr<ByteStream> MakeTlsStream(int socket, SSL_CTX& context) {
  return std::make_unique<TlsStream>(socket, context);
}

}  // namespace narrowcast::server
