// Stands in for the driver's NVML, with one GPU, or one MIG instance if NARROWCAST_FAKE_MIG is set.
#include <nvml.h>

#include <cstdlib>
#include <string_view>

namespace {

bool IsMig() { return std::getenv("NARROWCAST_FAKE_MIG") != nullptr; }

}  // namespace

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  *device = nullptr;
  return std::string_view(uuid) == (IsMig() ? "MIG-fake" : "GPU-fake") ? NVML_SUCCESS
                                                                       : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t /*device*/, nvmlMemory_t* memory) {
  *memory = {.total = 8000, .free = 5000, .used = 3000};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t /*device*/,
                                           nvmlUtilization_t* utilization) {
  *utilization = {.gpu = 25, .memory = 10};
  return IsMig() ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
