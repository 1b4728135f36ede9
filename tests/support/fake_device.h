// A device that converts on the CPU, once a hook has had its say.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "narrowcast/engine/devices/cpu_device.h"

namespace narrowcast::test {

// It may block, to hold the lane. An error stands for a lost device.
using BatchHook = std::function<absl::Status(std::span<engine::Task* const>)>;

class HookedLane final : public engine::Lane {
 public:
  HookedLane(std::unique_ptr<Lane> real, BatchHook hook)
      : real_(std::move(real)), hook_(std::move(hook)) {}

  absl::StatusOr<engine::LaneReport> Run(std::span<engine::Task* const> tasks) override {
    const absl::Status status = hook_(tasks);
    return status.ok() ? real_->Run(tasks) : status;
  }

 private:
  std::unique_ptr<Lane> real_;
  BatchHook hook_;
};

inline std::unique_ptr<engine::Device> MakeFakeDevice(engine::DeviceInfo info, int lanes,
                                                      const BatchHook& hook) {
  engine::Device::Lanes pool;
  while (std::ssize(pool) < lanes)
    pool.push_back(std::make_unique<HookedLane>(engine::MakeCpuLane(), hook));
  return std::make_unique<engine::Device>(std::move(info), std::move(pool));
}

}  // namespace narrowcast::test
