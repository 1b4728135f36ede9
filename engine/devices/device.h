// The one interface between the batcher and whatever converts: CPU workers, a GPU, a test's fake.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "narrowcast/engine/task.h"

namespace narrowcast::engine {

struct LaneReport {
  int launches = 0;
  absl::Duration
      staging;  // Spent copying into and out of the lane's buffer. The rest is the device's.
};

// Runs one batch at a time: on a GPU, a stream with its buffers. Any thread may lease it.
class Lane {
 public:
  virtual ~Lane() = default;

  // Returns once the outputs, computed scales and counts are in place. The tasks must fit the
  // lane's buffer, where shared memory takes no room. An error means that the device is lost.
  virtual absl::StatusOr<LaneReport> Run(std::span<Task* const> tasks) = 0;
};

struct DeviceInfo {
  std::string name;  // "cpu", "cuda:0"
  std::string description;
  std::string uuid;
  int64_t memory_bytes = 0;
};

// Thread-safe.
class Device {
 public:
  using Lanes = std::vector<std::unique_ptr<Lane>>;

  Device(DeviceInfo info, Lanes lanes) : info_(std::move(info)), lanes_(std::move(lanes)) {}
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  const Lanes& lanes() const { return lanes_; }

  // About how many nanoseconds an element keeps a lane busy for, where that is more than its bytes
  // suggest. Batches are limited and jobs are cut by whichever is larger.
  virtual double WorkPerElement(const ScaledCast& /*scaled*/) const { return 0; }

  // Makes host memory usable in place by every device of this kind.
  virtual absl::StatusOr<std::unique_ptr<SharedMemory>> ShareHostMemory(uint8_t* host,
                                                                        int64_t size) const {
    return std::make_unique<SharedMemory>(SharedMemory::View{.host = host, .size = size});
  }

  // Opens another process's allocation on this device.
  virtual absl::StatusOr<std::unique_ptr<SharedMemory>> OpenIpcMemory(
      std::string_view /*handle*/) const {
    return absl::FailedPreconditionError(info_.name + " has no CUDA memory");
  }

 private:
  DeviceInfo info_;
  Lanes lanes_;
};

using Devices = std::vector<std::unique_ptr<Device>>;

// Of the devices whose bits are set in `mask`, with commas between.
inline std::string NamesOf(const Devices& devices, uint64_t mask) {
  std::string names;
  for (size_t i = 0; i < devices.size(); ++i) {
    if ((mask >> i & 1U) == 0) continue;
    if (!names.empty()) names += ',';
    names += devices[i]->info().name;
  }
  return names;
}

}  // namespace narrowcast::engine
