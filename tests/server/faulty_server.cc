// narrowcast-server on a device that misbehaves for any batch with a tensor of 13 elements.
// NARROWCAST_FAULT says how: "error" or "hang" on a fake GPU, or "assert" on the real one.
#include <algorithm>
#include <cstdlib>

#include "absl/time/clock.h"
#include "narrowcast/engine/devices/cuda_device.h"
#include "narrowcast/server/run.h"
#include "narrowcast/tests/support/fake_device.h"

namespace narrowcast::test {

void LaunchFailingKernel();

namespace {

using namespace engine;

absl::StatusOr<Devices> OpenFaulty(const DevicePlan& plan) {
  const char* const setting = std::getenv("NARROWCAST_FAULT");
  const std::string fault = setting == nullptr ? "" : setting;
  const BatchHook hook = [fault](std::span<Task* const> tasks) {
    const auto unlucky = [](const Task* task) { return task->scaled.grid.elements == 13; };
    if (std::ranges::none_of(tasks, unlucky)) return absl::OkStatus();
    absl::SleepFor(fault == "hang" ? absl::InfiniteDuration()
                                   : absl::Milliseconds(500));  // Calls pile up.
#ifdef NARROWCAST_WITH_CUDA
    if (fault == "assert") LaunchFailingKernel();
#endif
    return fault == "error" ? absl::InternalError("a made-up fault") : absl::OkStatus();
  };
  const DeviceInfo info{.name = "cuda:0", .description = "made to fail", .uuid = "GPU-fake"};
  Devices devices;
  devices.push_back(MakeFakeDevice(info, plan.lanes, hook));
#ifdef NARROWCAST_WITH_CUDA
  if (fault == "assert") {
    Device::Lanes lanes;
    lanes.push_back(
        std::make_unique<HookedLane>(MakeCudaLane(0, plan.max_batch_bytes).value(), hook));
    devices[0] = std::make_unique<Device>(info, std::move(lanes));
  }
#endif
  return devices;
}

}  // namespace
}  // namespace narrowcast::test

int main(int argc, char** argv) {
  return narrowcast::server::Run(argc, argv, narrowcast::test::OpenFaulty);
}
