// Internal: a client's connections, and its rule for trying again.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "narrowcast/client/cpp/client.h"
#include "narrowcast/v1/converter.grpc.pb.h"

namespace narrowcast::internal {

// Thread-safe.
class Channels {
 public:
  static absl::StatusOr<std::unique_ptr<Channels>> Open(const ClientOptions& options);
  Channels(std::vector<std::shared_ptr<grpc::Channel>> channels, int servers);

  int size() const { return static_cast<int>(stubs_.size()); }
  int servers() const { return servers_; }

  // Round-robin, passing over those that are known to be down.
  v1::ConverterService::Stub& Next();

 private:
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::vector<std::unique_ptr<v1::ConverterService::Stub>> stubs_;
  int servers_;
  std::atomic<size_t> next_ = 0;
};

class Retries {
 public:
  Retries(int max_attempts, absl::Time deadline)
      : max_attempts_(max_attempts), deadline_(deadline) {}

  void SetDeadline(grpc::ClientContext& context) const;
  // How long to wait before the next attempt, or nothing if `status` is the answer.
  std::optional<absl::Duration> After(const absl::Status& status);
  void Reset() { failures_ = 0; }

 private:
  int max_attempts_;
  absl::Time deadline_;
  int failures_ = 0;
};

}  // namespace narrowcast::internal
