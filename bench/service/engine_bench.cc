// The batcher and the devices with no RPC: float32 to int8 requests of 1 KiB, each one checked.
//
//     engine-bench STREAMS MAX_BATCH_JOBS
#include <cstring>
#include <iostream>

#include "absl/log/check.h"
#include "narrowcast/client/cli/load.h"
#include "narrowcast/client/cli/samples.h"
#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/engine/devices/open_devices.h"

namespace narrowcast {
namespace {

using namespace engine;

constexpr int64_t kRequestBytes = 1024;
constexpr int kConcurrency = 1024;

int Run(int streams, int64_t max_batch_jobs) {
  Batcher::Options options{.max_batch_jobs = max_batch_jobs};
  const DevicePlan plan = PlanDevices(DeviceKind::kAuto, streams, options.max_batch_bytes).value();
  const std::vector<cli::Sample> samples =
      cli::MakeSamples({kRequestBytes}, {"float32"}, {"int8"}).value();
  const Conversion conversion = Describe(samples[0].plain).value();
  std::vector<std::string> outputs(kConcurrency, std::string(conversion.output_bytes(), 0));
  Batcher batcher(OpenDevices(plan).value(), std::move(options));

  const cli::LoadReport report = cli::RunLoad(
      {.concurrency = kConcurrency, .duration = absl::Seconds(1)},
      [&](int slot, int64_t sequence, cli::Replied replied) {
        const cli::Sample& sample = samples[(slot + sequence) % samples.size()];
        std::string& output = outputs[slot];
        batcher.Submit(std::make_shared<Job>(
            Task{.scaled = conversion.scaled,
                 .input = TensorBytes(sample.request.input().data()),
                 .output = {reinterpret_cast<uint8_t*>(output.data()), std::ssize(output)}},
            [&, replied = std::move(replied)](const absl::StatusOr<JobResult>& result) {
              replied([&] {
                const bool right =
                    result.ok() && sample.expected.output().data() == output &&
                    result->totals.counts.overflow == sample.expected.overflow_count();
                return right ? absl::OkStatus() : absl::DataLossError("a result is wrong");
              });
            }));
      });
  std::cout << report.Json(kRequestBytes) << '\n';
  return report.failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace narrowcast

int main(int argc, char** argv) {
  CHECK_EQ(argc, 3) << "usage: engine-bench STREAMS MAX_BATCH_JOBS";
  return narrowcast::Run(std::stoi(argv[1]), std::stoll(argv[2]));
}
