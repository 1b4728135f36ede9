#include "narrowcast/engine/batching/batching_converter.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/scale_store.h"

namespace narrowcast::engine {

// A call could not return from a batch that hangs, since that may still write its output. So
// nothing is gained by a short timeout.
BatchingConverter::BatchingConverter(Devices devices)
    : batcher_(std::move(devices), {.launch_timeout = absl::Hours(24)}) {}

absl::StatusOr<std::string> BatchingConverter::DeviceNames() {
  return NamesOf(batcher_.devices(), ~uint64_t{0});
}

absl::StatusOr<Result> BatchingConverter::Run(const Request& request, const Conversion& conversion,
                                              absl::Span<uint8_t> output) {
  if (internal::HasWideWindow(conversion.scaled.search)) {
    return CpuConverter().ConvertInto(request, output);
  }
  ScaleStore scales;
  ABSL_RETURN_IF_ERROR(scales.Load(conversion, request.scaling));
  absl::StatusOr<JobResult> outcome;
  // A job that fails reports that at once, but lets go of its callback only after its last piece.
  absl::Notification released;
  batcher_.Submit(
      std::make_shared<Job>(scales.MakeTask(request, TensorBytes(request.input.data),
                                            {output.data(), std::ssize(output)}),
                            [&outcome, release = absl::Cleanup([&] { released.Notify(); })](
                                const absl::StatusOr<JobResult>& result) { outcome = result; }));
  released.WaitForNotification();
  if (!outcome.ok()) return outcome.status();
  return scales.TakeResult(request, conversion, outcome->totals,
                           NamesOf(batcher_.devices(), outcome->devices));
}

}  // namespace narrowcast::engine
