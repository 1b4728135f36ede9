#include "narrowcast/server/metrics/gpu_monitor.h"

#ifdef NARROWCAST_WITH_CUDA
#include <dlfcn.h>
#include <nvml.h>

#include "absl/log/log.h"
#include "absl/strings/str_replace.h"

namespace narrowcast::server {
namespace {

template <typename Function, typename... Arguments>
bool CallNvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* const symbol = library == nullptr ? nullptr : dlsym(library, name);
  return symbol != nullptr && reinterpret_cast<Function*>(symbol)(arguments...) == NVML_SUCCESS;
}

#define NARROWCAST_NVML(name, ...) CallNvml<decltype(name)>(#name __VA_OPT__(, ) __VA_ARGS__)

}  // namespace

std::optional<GpuMonitor> GpuMonitor::Open(const std::string& uuid) {
  if (uuid.empty()) return std::nullopt;
  nvmlDevice_t device = nullptr;
  // CUDA gives a MIG instance's UUID as it does a whole GPU's, but NVML has another prefix for it.
  const std::string mig_uuid = absl::StrReplaceAll(uuid, {{"GPU-", "MIG-"}});
  if (NARROWCAST_NVML(nvmlInit_v2) &&
      (NARROWCAST_NVML(nvmlDeviceGetHandleByUUID, uuid.c_str(), &device) ||
       NARROWCAST_NVML(nvmlDeviceGetHandleByUUID, mig_uuid.c_str(), &device))) {
    return GpuMonitor(device);
  }
  LOG(WARNING) << "NVML cannot report on " << uuid
               << ", so it has no memory or utilisation metrics";
  return std::nullopt;
}

std::optional<GpuMonitor::Reading> GpuMonitor::Read() const {
  auto* const device = static_cast<nvmlDevice_t>(device_);
  nvmlMemory_t memory{};
  if (!NARROWCAST_NVML(nvmlDeviceGetMemoryInfo, device, &memory)) return std::nullopt;
  nvmlUtilization_t percent{};
  const bool known = NARROWCAST_NVML(nvmlDeviceGetUtilizationRates, device, &percent);
  return Reading{.used_bytes = memory.used,
                 .total_bytes = memory.total,
                 .utilization = known ? std::optional(percent.gpu / 100.0) : std::nullopt};
}

}  // namespace narrowcast::server

#else

namespace narrowcast::server {

std::optional<GpuMonitor> GpuMonitor::Open(const std::string& /*uuid*/) { return std::nullopt; }
std::optional<GpuMonitor::Reading> GpuMonitor::Read() const { return std::nullopt; }

}  // namespace narrowcast::server

#endif
