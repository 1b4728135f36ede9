#include "narrowcast/server/flags.h"

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/escaping.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/spelling.h"
#include "narrowcast/kernels/status.h"

namespace {

struct Bytes {
  int64_t count = 0;

  friend bool AbslParseFlag(std::string_view text, Bytes* bytes, std::string* error) {
    const absl::StatusOr<int64_t> count = narrowcast::ParseByteCount(text);
    bytes->count = count.value_or(0);
    *error = count.status().message();
    return count.ok();
  }
  friend std::string AbslUnparseFlag(Bytes bytes) {
    return narrowcast::FormatByteCount(bytes.count);
  }
};

narrowcast::server::Options Defaults() { return {}; }

}  // namespace

ABSL_FLAG(std::vector<std::string>, listen, {"127.0.0.1:50051"},
          "Addresses to serve on, with commas between: HOST:PORT or unix:PATH");
ABSL_FLAG(std::string, metrics_listen, "127.0.0.1:9464",
          "HOST:PORT for Prometheus to scrape; empty for none");
ABSL_FLAG(std::string, health_listen, "",
          "An extra address that serves only health checks, and never with TLS");
ABSL_FLAG(
    std::string, transport, "native",
    "native, or grpc for gRPC's own sockets, which are slower and let idle calls hold memory");
ABSL_FLAG(std::string, log_level, "info", "debug, info, warning or error");
ABSL_FLAG(std::string, log_format, "text", "text or json");
ABSL_FLAG(absl::Duration, slow_call_threshold, Defaults().slow_call_threshold,
          "A request that takes this long is logged");
ABSL_FLAG(std::string, device, "auto", "auto, gpu or cpu; gpu refuses to start without one");
ABSL_FLAG(int, streams, 0,
          "Batches that each device runs at once; 0 is 8 on a GPU and one a core on the CPU");
ABSL_FLAG(Bytes, max_message_bytes, {Defaults().max_message_bytes},
          "The most tensor data in a request or a response; 0 is 64MiB, or an eighth of "
          "--max_inflight_bytes if that is less");
ABSL_FLAG(Bytes, max_inflight_bytes, {Defaults().max_inflight_bytes},
          "The memory that all requests and unread replies may hold together; 0 is 4GiB, or "
          "less if that is over a third of the memory that there is, or does not fit it");
ABSL_FLAG(int64_t, max_queued_calls, Defaults().max_queued_calls,
          "Calls that may wait for that memory; more get RESOURCE_EXHAUSTED");
ABSL_FLAG(Bytes, max_batch_bytes, {Defaults().max_batch_bytes},
          "The inputs, outputs and scales in one batch; larger requests are cut up");
ABSL_FLAG(absl::Duration, max_batch_delay, Defaults().max_batch_delay,
          "How long small requests wait for batch mates while another batch is running");
ABSL_FLAG(absl::Duration, transfer_timeout, Defaults().transfer_timeout,
          "How long a client may take to send a request, or to read a reply");
ABSL_FLAG(absl::Duration, launch_timeout, Defaults().launch_timeout,
          "How long a batch may run before its device counts as lost");
ABSL_FLAG(absl::Duration, max_connection_age, Defaults().max_connection_age,
          "When clients are asked to reconnect, and so find new replicas; 0 for never");
ABSL_FLAG(absl::Duration, drain_delay, Defaults().drain_delay,
          "How long to keep taking calls after SIGTERM, while readiness is off");
ABSL_FLAG(absl::Duration, shutdown_timeout, Defaults().shutdown_timeout,
          "How long accepted calls then have to finish");
ABSL_FLAG(std::string, tls_cert, "", "A PEM certificate chain; turns TLS on for TCP addresses");
ABSL_FLAG(std::string, tls_key, "", "Its PEM private key");
ABSL_FLAG(std::string, tls_client_ca, "",
          "PEM authorities; clients must then show a certificate from one of them");
ABSL_FLAG(absl::Duration, tls_reload_interval, Defaults().tls_reload_interval,
          "How often the TLS files are read again");
ABSL_FLAG(std::string, region_dir, "",
          "Turns shared memory and CUDA IPC on; the one directory that shared files may lie in");
ABSL_FLAG(int64_t, max_regions, Defaults().max_regions, "Regions that may be shared at once");
ABSL_FLAG(Bytes, max_region_bytes, {Defaults().max_region_bytes}, "Their total size");

namespace narrowcast::server {

absl::StatusOr<CommandLine> ParseCommandLine(int argc, char** argv) {
  using absl::GetFlag;
  absl::SetProgramUsageMessage("converts tensors between number formats, over gRPC");
  absl::SetFlagsUsageConfig(
      {.contains_help_flags = [](std::string_view file) { return file == "flags.cc"; },
       .version_string = [] { return absl::StrCat("narrowcast-server ", kVersion, "\n"); },
       .normalize_filename =
           [](std::string_view file) { return std::string(file.substr(file.rfind('/') + 1)); }});
  if (const std::vector<char*> rest = absl::ParseCommandLine(argc, argv); rest.size() > 1) {
    return Invalid("'", absl::CHexEscape(rest[1]), "' is not a flag; see --help");
  }
  CommandLine line{.options = {.listen = GetFlag(FLAGS_listen),
                               .metrics_listen = GetFlag(FLAGS_metrics_listen),
                               .health_listen = GetFlag(FLAGS_health_listen),
                               .max_message_bytes = GetFlag(FLAGS_max_message_bytes).count,
                               .max_inflight_bytes = GetFlag(FLAGS_max_inflight_bytes).count,
                               .max_queued_calls = GetFlag(FLAGS_max_queued_calls),
                               .max_batch_bytes = GetFlag(FLAGS_max_batch_bytes).count,
                               .max_batch_delay = GetFlag(FLAGS_max_batch_delay),
                               .transfer_timeout = GetFlag(FLAGS_transfer_timeout),
                               .slow_call_threshold = GetFlag(FLAGS_slow_call_threshold),
                               .launch_timeout = GetFlag(FLAGS_launch_timeout),
                               .max_connection_age = GetFlag(FLAGS_max_connection_age),
                               .drain_delay = GetFlag(FLAGS_drain_delay),
                               .shutdown_timeout = GetFlag(FLAGS_shutdown_timeout),
                               .tls_cert = GetFlag(FLAGS_tls_cert),
                               .tls_key = GetFlag(FLAGS_tls_key),
                               .tls_client_ca = GetFlag(FLAGS_tls_client_ca),
                               .tls_reload_interval = GetFlag(FLAGS_tls_reload_interval),
                               .region_dir = GetFlag(FLAGS_region_dir),
                               .max_regions = GetFlag(FLAGS_max_regions),
                               .max_region_bytes = GetFlag(FLAGS_max_region_bytes).count},
                   .streams = GetFlag(FLAGS_streams)};
  ABSL_ASSIGN_OR_RETURN(line.device,
                        Prefixed(engine::ParseDeviceKind(GetFlag(FLAGS_device)), "--"));
  ABSL_ASSIGN_OR_RETURN(
      line.options.transport,
      ParseChoice<Transport>("--transport", GetFlag(FLAGS_transport), {"native", "grpc"}));
  ABSL_ASSIGN_OR_RETURN(
      line.log_level,
      ParseChoice<LogLevel>("--log_level", GetFlag(FLAGS_log_level), kLogLevelNames));
  ABSL_ASSIGN_OR_RETURN(
      line.log_format,
      ParseChoice<LogFormat>("--log_format", GetFlag(FLAGS_log_format), {"text", "json"}));
  constexpr int kMaxStreams = 1024;
  if (line.streams < 0 || line.streams > kMaxStreams) {
    return Invalid("--streams is ", line.streams, ", but must be from 0 to ", kMaxStreams);
  }
  if (line.options.listen.empty()) return Invalid("--listen is empty");
  return line;
}

}  // namespace narrowcast::server
