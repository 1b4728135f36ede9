// Reads a GPU's memory use and utilisation from NVML, which is loaded at run time because it comes
// with the driver. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace narrowcast::server {

class GpuMonitor {
 public:
  struct Reading {
    uint64_t used_bytes = 0;
    uint64_t total_bytes = 0;
    std::optional<double> utilization;  // From 0 to 1. NVML has none for a MIG instance.
  };

  // Empty if there is no NVML, or it does not know the GPU.
  static std::optional<GpuMonitor> Open(const std::string& uuid);

  std::optional<Reading> Read() const;

 private:
  explicit GpuMonitor(void* device) : device_(device) {}

  void* device_;
};

}  // namespace narrowcast::server
