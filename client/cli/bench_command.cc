#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/load.h"
#include "narrowcast/client/cli/samples.h"
#include "narrowcast/client/cli/usage.h"
#include "narrowcast/client/cpp/shared_buffer.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast::cli {
namespace {

using Reply = absl::StatusOr<v1::ConvertResponse>;

// Holds an output for each slot, and then every sample's input.
class SharedSamples {
 public:
  absl::Status Share(Client& client, std::vector<Sample>& samples, int slots) {
    const auto aligned = [](size_t bytes) { return static_cast<int64_t>(bytes + -bytes % 4096); };
    int64_t inputs = 0;
    for (const Sample& sample : samples) {
      stride_ = std::max(stride_, aligned(sample.expected.output().data().size()));
      inputs += aligned(sample.request.input().data().size());
    }
    int64_t offset = stride_ * slots;
    ABSL_ASSIGN_OR_RETURN(buffer_, SharedBuffer::Allocate(client, offset + inputs));
    for (Sample& sample : samples) {
      v1::Tensor& input = *sample.request.mutable_input();
      engine::CopyFromCord(input.data(), buffer_->data() + offset);
      *input.mutable_region() = buffer_->Span(offset, static_cast<int64_t>(input.data().size()));
      offset += aligned(input.data().size());
      input.clear_data();
    }
    return absl::OkStatus();
  }

  bool active() const { return buffer_ != nullptr; }
  v1::RegionSpan Output(int slot) const { return buffer_->Span(slot * stride_, stride_); }

  absl::Status Check(int slot, const Sample& sample) const {
    const absl::Cord& expected = sample.expected.output().data();
    const std::string_view actual(reinterpret_cast<const char*>(buffer_->data()) + slot * stride_,
                                  expected.size());
    return expected == actual ? absl::OkStatus()
                              : absl::DataLossError("an output in shared memory is wrong");
  }

 private:
  std::unique_ptr<SharedBuffer> buffer_;
  int64_t stride_ = 0;
};

// The first SIGINT or SIGTERM ends the run with its report, and a second one ends the process. No
// default action would: a container's first process has none.
const std::atomic<bool>& WatchForStop() {
  static std::atomic<bool> stopped;
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (stopped.exchange(true)) std::_Exit(128 + signal);
  };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  return stopped;
}

absl::StatusOr<LoadOptions> OptionsOf(const BenchArguments& bench) {
  LoadOptions options{.concurrency = bench.concurrency, .stop = &WatchForStop()};
  if (bench.calls > 0) {
    options.max_calls = bench.calls;
    options.warm_up = absl::ZeroDuration();
    options.duration = absl::InfiniteDuration();
  }
  if (bench.duration.empty()) return options;
  ABSL_ASSIGN_OR_RETURN(options.duration, ParseTime("--duration", bench.duration));
  return options;
}

absl::StatusOr<LoadReport> LoadServers(const Connection& connection, std::vector<Sample>& samples,
                                       const LoadOptions& options, const BenchArguments& bench) {
  Client& client = *connection.client;
  SharedSamples shared;
  if (bench.shared_memory) {
    ABSL_RETURN_IF_ERROR(shared.Share(client, samples, bench.concurrency));
  }
  return RunLoad(options, [&](int slot, int64_t sequence, Replied replied) {
    const Sample& sample = samples[(slot + sequence) % samples.size()];
    v1::ConvertRequest request = sample.request;
    if (shared.active()) *request.mutable_output_region() = shared.Output(slot);
    client.ConvertAsync(
        std::move(request),
        [&, slot, replied = std::move(replied)](Reply reply) {
          replied([&]() -> absl::Status {
            ABSL_RETURN_IF_ERROR(sample.Check(std::exchange(reply, absl::UnknownError(""))));
            return shared.active() ? shared.Check(slot, sample) : absl::OkStatus();
          });
        },
        connection.call);
  });
}

absl::StatusOr<LoadReport> LoadThisProcess(const Connection& connection,
                                           std::vector<Sample>& samples, const LoadOptions& options,
                                           const BenchArguments& bench) {
  if (bench.shared_memory) return Misuse("--shared-memory needs a --server with --region_dir");
  return RunBlockingLoad(options, [&](int slot, int64_t sequence, const Replied& replied) {
    const Sample& sample = samples[(slot + sequence) % samples.size()];
    const absl::StatusOr<engine::Result> result = connection.converter->Convert(sample.plain);
    replied([&] { return result.ok() ? sample.Check(wire::ToProto(*result)) : result.status(); });
  });
}

}  // namespace

absl::Status RunBenchCommand(const Arguments& arguments) {
  const BenchArguments& bench = arguments.bench;
  ABSL_ASSIGN_OR_RETURN(const LoadOptions options, OptionsOf(bench));
  std::vector<int64_t> sizes;
  double mean_size = 0;
  for (const std::string& text : bench.sizes) {
    const absl::StatusOr<int64_t> size = ParseByteCount(text);
    if (!size.ok()) return AsMisuse(Prefixed(size.status(), "--size: "));
    sizes.push_back(*size);
    mean_size += static_cast<double>(*size) / static_cast<double>(bench.sizes.size());
  }
  absl::StatusOr<std::vector<Sample>> samples =
      MakeSamples(sizes, bench.from, bench.to, bench.feedback);
  if (!samples.ok()) return AsMisuse(samples.status());
  const auto quantizes = [](const Sample& sample) { return sample.request.has_quantize(); };
  if (bench.feedback && std::ranges::none_of(*samples, quantizes)) {
    return Misuse("--feedback needs a scheme in --to, such as nvfp4");
  }

  // A size is that of a request, unless the user asks for pieces.
  ConnectionArguments whole = arguments.connection;
  if (whole.piece_size.empty()) whole.piece_size = "1TiB";
  ABSL_ASSIGN_OR_RETURN(const Connection connection, Connection::Open(whole, 1));
  const absl::StatusOr<LoadReport> report =
      (connection.client == nullptr ? LoadThisProcess : LoadServers)(connection, *samples, options,
                                                                     bench);
  if (!report.ok()) return connection.Explain(report.status());
  std::cout << (arguments.json ? report->Json(mean_size) : report->Text(mean_size)) << '\n';
  return Prefixed(connection.Explain(report->first_failure), "the first failure: ");
}

}  // namespace narrowcast::cli
