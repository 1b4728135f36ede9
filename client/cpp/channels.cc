#include "narrowcast/client/cpp/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/request_id.h"

namespace narrowcast::internal {
namespace {

bool HasFiles(const TlsOptions& tls) {
  return !tls.ca.empty() || !tls.cert.empty() || !tls.key.empty();
}

bool UsesTls(const TlsOptions& tls) {
  return tls.enabled || HasFiles(tls) || !tls.server_name.empty();
}

std::string WhyHungUp(const TlsOptions& tls) {
  if (!UsesTls(tls)) return "; if the server uses TLS, so must the client";
  return tls.cert.empty()
             ? "; if the server asks for a client certificate, give one with its key"
             : "; the server may not accept this client certificate, and its log says why";
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(
    const TlsOptions& tls, std::shared_ptr<wire::TlsFiles>& files) {
  if (!UsesTls(tls)) return grpc::InsecureChannelCredentials();
  grpc::experimental::TlsChannelCredentialsOptions options;
  if (HasFiles(tls)) {
    ABSL_ASSIGN_OR_RETURN(
        files,
        wire::TlsFiles::Watch({.cert = tls.cert, .key = tls.key, .ca = tls.ca}, absl::Minutes(1)));
    if (!tls.ca.empty()) options.set_root_certificate_provider(files->provider());
    if (!tls.cert.empty()) options.set_identity_certificate_provider(files->provider());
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
  // These turn a server that has frozen or vanished into UNAVAILABLE, which is retried elsewhere.
  // Despite its name, the last is how long a new connection may take.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 2000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5000);
  arguments.SetInt("grpc.http2.ping_timeout_ms", 5000);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!options.tls.server_name.empty()) arguments.SetSslTargetNameOverride(options.tls.server_name);
  return arguments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Channels>> Channels::Open(const ClientOptions& options) {
  if (options.servers.empty() || std::ranges::count(options.servers, "") > 0) {
    return Invalid("a server's address is missing; give HOST:PORT or unix:PATH");
  }
  std::shared_ptr<wire::TlsFiles> files;
  const auto credentials = Credentials(options.tls, files);
  if (!credentials.ok()) return credentials.status();
  const grpc::ChannelArguments arguments = Arguments(options);
  std::vector<std::shared_ptr<grpc::Channel>> channels;
  for (int i = 0; i < options.connections; ++i) {
    for (const std::string& server : options.servers) {
      channels.push_back(grpc::CreateCustomChannel(server, *credentials, arguments));
    }
  }
  auto opened = std::make_unique<Channels>(std::move(channels), options.servers.size());
  opened->tls_files_ = std::move(files);
  opened->why_hung_up_ = WhyHungUp(options.tls);
  return opened;
}

Channels::Channels(std::vector<std::shared_ptr<grpc::Channel>> channels, int servers)
    : channels_(std::move(channels)), servers_(servers) {
  for (const auto& channel : channels_) stubs_.push_back(v1::ConverterService::NewStub(channel));
}

v1::ConverterService::Stub& Channels::Next() {
  const size_t first = next_++;
  size_t best = first % stubs_.size();
  // A frozen server accepts connections, so one that is still connecting may be down too.
  const auto rank = [&](size_t index) {
    const grpc_connectivity_state state = channels_[index]->GetState(/*try_to_connect=*/true);
    return state == GRPC_CHANNEL_READY ? 0 : state == GRPC_CHANNEL_TRANSIENT_FAILURE ? 2 : 1;
  };
  for (int step = 1; step < servers_ && rank(best) > 0; ++step) {
    const size_t other = (first + step) % stubs_.size();
    if (rank(other) < rank(best)) best = other;
  }
  return *stubs_[best];
}

absl::Status Channels::Explain(const absl::Status& status, const Retries& retries) const {
  if (status.ok()) return status;
  // Under TLS 1.3 a server refuses a certificate after the client's handshake has ended, and gRPC
  // takes that refusal for damaged data.
  const std::string message = absl::StrReplaceAll(
      status.message(),
      {{"Unwrap failed (TSI_DATA_CORRUPTED)", "the server closed the TLS connection"}});
  const auto has = [&](std::string_view words) { return absl::StrContains(message, words); };
  const bool hung_up = absl::IsUnavailable(status) && has("last error") &&
                       (has("closed") || has("reset") || has("Broken pipe"));
  return {status.code(), absl::StrCat(message, hung_up ? why_hung_up_ : "", " (request ",
                                      retries.request_id(), ")")};
}

void Retries::Prepare(grpc::ClientContext& context) const {
  if (deadline_ != absl::InfiniteFuture()) context.set_deadline(absl::ToChronoTime(deadline_));
  AddMetadata(context);
}

void Retries::AddMetadata(grpc::ClientContext& context) const {
  context.AddMetadata(wire::kRequestIdKey, metadata_.request_id);
  for (const auto& [name, value] : metadata_.entries) context.AddMetadata(name, value);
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
