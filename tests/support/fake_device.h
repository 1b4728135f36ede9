// A device that converts on the CPU, once a hook has had its say.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "narrowcast/server/devices/cpu_device.h"

namespace narrowcast::test {

// It may block, to hold the lane. An error stands for a lost device.
using BatchHook = std::function<absl::Status(std::span<server::Task* const>)>;

class HookedLane final : public server::Lane {
 public:
  HookedLane(std::unique_ptr<Lane> real, BatchHook hook)
      : real_(std::move(real)), hook_(std::move(hook)) {}

  absl::StatusOr<server::LaneReport> Run(std::span<server::Task* const> tasks) override {
    const absl::Status status = hook_(tasks);
    return status.ok() ? real_->Run(tasks) : status;
  }

 private:
  std::unique_ptr<Lane> real_;
  BatchHook hook_;
};

inline std::unique_ptr<server::Device> MakeFakeDevice(server::DeviceInfo info, int lanes,
                                                      const BatchHook& hook) {
  server::Device::Lanes pool;
  while (std::ssize(pool) < lanes)
    pool.push_back(std::make_unique<HookedLane>(server::MakeCpuLane(), hook));
  return std::make_unique<server::Device>(std::move(info), std::move(pool));
}

}  // namespace narrowcast::test
