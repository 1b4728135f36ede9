// Stands in for the driver's NVML, with one GPU.
#include <nvml.h>

#include <string_view>

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  *device = nullptr;
  return std::string_view(uuid) == "GPU-fake" ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t /*device*/, nvmlMemory_t* memory) {
  *memory = {.total = 8000, .free = 5000, .used = 3000};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t /*device*/,
                                           nvmlUtilization_t* utilization) {
  *utilization = {.gpu = 25, .memory = 10};
  return NVML_SUCCESS;
}
