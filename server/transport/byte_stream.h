// The bytes of one connection, in the clear: a socket, or TLS over one. Nothing here blocks.
#pragma once

#include <openssl/types.h>
#include <sys/uio.h>

#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace narrowcast::server {

// One read and one write may run at once. The socket must outlive the stream.
class ByteStream {
 public:
  enum class Progress : uint8_t { kDone, kAwaitReadable, kAwaitWritable };

  virtual ~ByteStream() = default;

  // Call it until it is done, before any read or write. CANCELLED means that the peer left without
  // sending anything, as a TCP probe does.
  virtual absl::StatusOr<Progress> Handshake() { return Progress::kDone; }

  // Each returns how many bytes it has moved, which is 0 if the socket is not ready. After 0, a
  // write must be tried again with the same bytes.
  virtual absl::StatusOr<size_t> Read(std::span<iovec> into) = 0;
  virtual absl::StatusOr<size_t> Write(std::span<iovec> from) = 0;

  // Whether a read may find bytes that have already left the socket.
  virtual bool has_buffered_input() { return false; }
};

std::unique_ptr<ByteStream> MakePlainStream(int socket);

// gRPC's own TLS decrypts into memory that the budget cannot count and a GPU cannot reach. This
// decrypts straight into the receive buffers. It keeps a reference to `context`.
std::unique_ptr<ByteStream> MakeTlsStream(int socket, SSL_CTX& context);

}  // namespace narrowcast::server
