// Internal: a client's connections, and its rule for trying again.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "narrowcast/client/cpp/call_metadata.h"
#include "narrowcast/client/cpp/client.h"
#include "narrowcast/proto/tls_files.h"
#include "narrowcast/v1/converter.grpc.pb.h"

namespace narrowcast::internal {

class Retries;

// Thread-safe.
class Channels {
 public:
  static absl::StatusOr<std::unique_ptr<Channels>> Open(const ClientOptions& options);
  Channels(std::vector<std::shared_ptr<grpc::Channel>> channels, int servers);

  int size() const { return static_cast<int>(stubs_.size()); }
  int servers() const { return servers_; }

  // Round-robin, passing over a server that is not connected if another is.
  v1::ConverterService::Stub& Next();
  // A call's final status, with its request id and any likely cause.
  absl::Status Explain(const absl::Status& status, const Retries& retries) const;

 private:
  std::shared_ptr<wire::TlsFiles> tls_files_;
  // The likely cause if a server closes a new connection. Empty for a channel that is not ours.
  std::string why_hung_up_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::vector<std::unique_ptr<v1::ConverterService::Stub>> stubs_;
  int servers_;
  std::atomic<size_t> next_ = 0;
};

// What the attempts and pieces of one call share.
class Retries {
 public:
  Retries(int max_attempts, absl::Time deadline, CallMetadata metadata)
      : max_attempts_(max_attempts), deadline_(deadline), metadata_(std::move(metadata)) {}

  // Sets the deadline, and adds the metadata.
  void Prepare(grpc::ClientContext& context) const;
  void AddMetadata(grpc::ClientContext& context) const;
  absl::Time deadline() const { return deadline_; }
  const std::string& request_id() const { return metadata_.request_id; }
  // How long to wait before the next attempt, or nothing if `status` is the answer.
  std::optional<absl::Duration> After(const absl::Status& status);
  void Reset() { failures_ = 0; }

 private:
  int max_attempts_;
  absl::Time deadline_;
  CallMetadata metadata_;
  int failures_ = 0;
};

}  // namespace narrowcast::internal
