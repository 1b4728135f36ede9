#include "narrowcast/client/cpp/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <random>
#include <utility>

#include "narrowcast/wire/status.h"
#include "narrowcast/wire/tls_files.h"

namespace narrowcast::internal {
namespace {

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(const TlsOptions& tls) {
  const bool has_files = !tls.ca.empty() || !tls.cert.empty() || !tls.key.empty();
  if (!tls.enabled && !has_files && tls.server_name.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::experimental::TlsChannelCredentialsOptions options;
  if (has_files) {
    const absl::StatusOr<wire::CertificateProvider> files =
        wire::WatchTlsFiles(tls.cert, tls.key, tls.ca, absl::Minutes(1));
    if (!files.ok()) return files.status();
    if (!tls.ca.empty()) options.set_root_certificate_provider(*files);
    if (!tls.cert.empty()) options.set_identity_certificate_provider(*files);
  }
  return grpc::experimental::TlsCredentials(options);
}

grpc::ChannelArguments Arguments(const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Otherwise channels to one address would share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own retries would only copy each message once more.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Turns a server that has vanished into UNAVAILABLE, which is retried.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!options.tls.server_name.empty()) arguments.SetSslTargetNameOverride(options.tls.server_name);
  return arguments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Channels>> Channels::Open(const ClientOptions& options) {
  if (options.servers.empty() || std::ranges::count(options.servers, "") > 0) {
    return wire::Invalid("a server's address is missing; give HOST:PORT or unix:PATH");
  }
  const auto credentials = Credentials(options.tls);
  if (!credentials.ok()) return credentials.status();
  const grpc::ChannelArguments arguments = Arguments(options);
  std::vector<std::shared_ptr<grpc::Channel>> channels;
  for (int i = 0; i < options.connections; ++i) {
    for (const std::string& server : options.servers) {
      channels.push_back(grpc::CreateCustomChannel(server, *credentials, arguments));
    }
  }
  return std::make_unique<Channels>(std::move(channels), options.servers.size());
}

Channels::Channels(std::vector<std::shared_ptr<grpc::Channel>> channels, int servers)
    : channels_(std::move(channels)), servers_(servers) {
  for (const auto& channel : channels_) stubs_.push_back(v1::ConverterService::NewStub(channel));
}

v1::ConverterService::Stub& Channels::Next() {
  size_t index = next_++ % stubs_.size();
  for (int tried = 1; tried < servers_; ++tried) {
    if (channels_[index]->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) break;
    index = next_++ % stubs_.size();
  }
  return *stubs_[index];
}

void Retries::SetDeadline(grpc::ClientContext& context) const {
  if (deadline_ != absl::InfiniteFuture()) context.set_deadline(absl::ToChronoTime(deadline_));
}

std::optional<absl::Duration> Retries::After(const absl::Status& status) {
  // The client cancels nothing, so CANCELLED comes from a server that is shutting down.
  if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return std::nullopt;
  if (++failures_ >= max_attempts_) return std::nullopt;
  thread_local std::minstd_rand random(std::random_device{}());
  const absl::Duration wait =
      std::min(absl::Milliseconds(10) * (1 << std::min(failures_, 10)), absl::Seconds(1)) *
      std::uniform_real_distribution(0.8, 1.2)(random);
  return absl::Now() + wait < deadline_ ? std::optional(wait) : std::nullopt;
}

}  // namespace narrowcast::internal
