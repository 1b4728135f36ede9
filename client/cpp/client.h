// A client of the Narrowcast service. Thread-safe.
//
//     auto client = narrowcast::Client::Connect({.servers = {"localhost:50051"}});
//     auto reply = (*client)->Convert(CastRequest(MakeTensor(type, shape, data), DataType::kInt8));
//
// A large tensor is cut into pieces and spread over connections and replicas, and gives the same
// bytes as one request would. A call or piece that ends with UNAVAILABLE is tried again elsewhere.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "narrowcast/client/cpp/requests.h"
#include "narrowcast/v1/converter.pb.h"

namespace grpc {
class Channel;
}

namespace narrowcast {

namespace internal {
class Channels;
class RegionLease;
}  // namespace internal

// Names and values that are sent as gRPC metadata, such as {"authorization", "Bearer ..."}. A value
// is printable ASCII, unless its name ends with "-bin".
using Metadata = std::vector<std::pair<std::string, std::string>>;

// The files are PEM, and are read again every minute.
struct TlsOptions {
  bool enabled = false;  // Giving any of the rest turns it on too.
  std::string ca;        // The system's authorities if empty.
  std::string cert;      // With `key`, for a server that asks for mutual TLS.
  std::string key;
  std::string server_name;  // To expect in the server's certificate, if not the address's.
};

struct ClientOptions {
  // "host:port" or "unix:PATH". A host name is balanced over all its addresses.
  std::vector<std::string> servers;
  TlsOptions tls;
  // To each address, opened as they are needed. One alone carries about a sixth of what eight do.
  int connections = 8;
  // A tensor whose input and output together are larger than this is cut up.
  int64_t piece_bytes = int64_t{4} << 20;
  // The waits between them double from 20 ms to 1 s, so that 10 outlast a restart of about 4 s.
  int max_attempts = 10;
  Metadata metadata;  // For every call.
};

struct CallOptions {
  // For the whole call, with its retries.
  absl::Duration timeout = absl::InfiniteDuration();
  // These two go with all its attempts and pieces. An entry replaces the client's of the same name.
  Metadata metadata;
  // Names the call in errors and in the server's log: up to 128 characters of printable ASCII. If
  // it is empty, the metadata's x-request-id is used, or else a new one.
  std::string request_id;
};

class Client {
 public:
  using Done = absl::AnyInvocable<void(absl::StatusOr<v1::ConvertResponse>)>;

  // Checks the options. It does not wait for a server.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const ClientOptions& options);
  // Uses a channel of your own in place of `servers` and `tls`.
  static absl::StatusOr<std::unique_ptr<Client>> OverChannel(
      const std::shared_ptr<grpc::Channel>& channel, const ClientOptions& options = {});
  // Waits for the asynchronous calls, so it must not run inside a `done`.
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  absl::StatusOr<v1::ConvertResponse> Convert(const v1::ConvertRequest& request,
                                              const CallOptions& options = {});

  // Writes the output to `output`, which must have just its size, and not to the response. It then
  // takes no memory in proportion to the tensor but for scales.
  absl::StatusOr<v1::ConvertResponse> ConvertInto(const v1::ConvertRequest& request,
                                                  absl::Span<uint8_t> output,
                                                  const CallOptions& options = {});

  // `done` runs on another thread, and should not block.
  void ConvertAsync(v1::ConvertRequest request, Done done, const CallOptions& options = {});

  absl::StatusOr<v1::GetServerInfoResponse> GetServerInfo(const CallOptions& options = {});

 private:
  friend class SharedBuffer;
  struct State;

  Client(std::unique_ptr<internal::Channels> channels, const ClientOptions& options);
  absl::Status Share(const std::shared_ptr<internal::RegionLease>& lease);

  std::unique_ptr<State> state_;
};

}  // namespace narrowcast
