#include "narrowcast/engine/devices/cuda_device.h"

#include <cuda.h>

#include <array>
#include <cstring>

#include "narrowcast/kernels/cuda/status.h"
#include "narrowcast/kernels/gpu_uuid.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

using gpu::internal::ToStatus;

// For a call whose failure is the client's doing, and leaves the device in order.
absl::Status Refusal(cudaError_t error, std::string_view action) {
  return absl::InvalidArgumentError(ToStatus(error, action).message());
}

class PinnedMemory final : public SharedMemory {
 public:
  PinnedMemory(const View& view, int ordinal) : SharedMemory(view), ordinal_(ordinal) {}
  ~PinnedMemory() override {
    cudaSetDevice(ordinal_);
    cudaHostUnregister(view().host);
  }

 private:
  int ordinal_;
};

class IpcMemory final : public SharedMemory {
 public:
  IpcMemory(const View& view, int ordinal) : SharedMemory(view), ordinal_(ordinal) {}
  ~IpcMemory() override {
    cudaSetDevice(ordinal_);
    cudaIpcCloseMemHandle(view().gpu);
  }

  absl::Status Read(int64_t offset, int64_t size, uint8_t* to) const override {
    return Copy(to, view().gpu + offset, size);
  }
  absl::Status Write(int64_t offset, int64_t size, const uint8_t* from) const override {
    return Copy(view().gpu + offset, from, size);
  }

 private:
  absl::Status Copy(void* to, const void* from, int64_t size) const {
    cudaError_t error = cudaSetDevice(ordinal_);
    if (error == cudaSuccess) {
      error = cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, cudaStreamPerThread);
    }
    if (error == cudaSuccess) error = cudaStreamSynchronize(cudaStreamPerThread);
    return ToStatus(error, "copying from or to a region");
  }

  int ordinal_;
};

// From the driver, since a size that the client states could reach other memory. 0 if unknown.
int64_t BytesFrom(const void* address) {
  void* symbol = nullptr;
  constexpr unsigned kDriverApiVersion = 12000;
  if (cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &symbol, kDriverApiVersion,
                                       cudaEnableDefault) != cudaSuccess ||
      symbol == nullptr) {
    return 0;
  }
  const auto start = reinterpret_cast<CUdeviceptr>(address);
  CUdeviceptr base = 0;
  size_t size = 0;
  const CUresult result =
      reinterpret_cast<decltype(&cuMemGetAddressRange)>(symbol)(&base, &size, start);
  return result == CUDA_SUCCESS ? static_cast<int64_t>(base + size - start) : 0;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, DeviceInfo info, Lanes lanes)
      : Device(std::move(info), std::move(lanes)), ordinal_(ordinal) {}

  absl::StatusOr<std::unique_ptr<SharedMemory>> ShareHostMemory(uint8_t* host,
                                                                int64_t size) const override {
    void* gpu = nullptr;
    cudaError_t error = cudaSetDevice(ordinal_);
    if (error == cudaSuccess) {
      error = cudaHostRegister(host, size, cudaHostRegisterPortable | cudaHostRegisterMapped);
    }
    if (error != cudaSuccess)
      return Refusal(error, "pinning memory, which as a file must be on a tmpfs,");
    error = cudaHostGetDevicePointer(&gpu, host, 0);
    auto memory = std::make_unique<PinnedMemory>(
        SharedMemory::View{.host = host, .gpu = static_cast<uint8_t*>(gpu), .size = size},
        ordinal_);
    if (error != cudaSuccess) return Refusal(error, "mapping memory into the GPU");
    return memory;
  }

  absl::StatusOr<std::unique_ptr<SharedMemory>> OpenIpcMemory(
      std::string_view handle) const override {
    cudaIpcMemHandle_t ipc{};
    if (handle.size() != sizeof(ipc)) {
      return Invalid("cuda.ipc_handle has ", handle.size(), " bytes, but needs ", sizeof(ipc));
    }
    std::memcpy(&ipc, handle.data(), sizeof(ipc));
    void* gpu = nullptr;
    cudaError_t error = cudaSetDevice(ordinal_);
    if (error == cudaSuccess)
      error = cudaIpcOpenMemHandle(&gpu, ipc, cudaIpcMemLazyEnablePeerAccess);
    if (error != cudaSuccess) return Refusal(error, "opening cuda.ipc_handle");
    return std::make_unique<IpcMemory>(
        SharedMemory::View{.gpu = static_cast<uint8_t*>(gpu), .size = BytesFrom(gpu), .home = this},
        ordinal_);
  }

 private:
  int ordinal_;
};

// Fails now, and not on the first request, if the build has no code that this GPU can run.
absl::Status TryLane(Lane& lane) {
  std::array<uint8_t, sizeof(float)> input{};
  uint8_t output = 0;
  Task task{.scaled = {.cast = {DataType::kFloat32,
                                DataType::kInt8,
                                {Rounding::kTowardZero, Overflow::kSaturate}},
                       .grid = {.extent = {1}, .elements = 1}},
            .input = {input.data(), std::ssize(input)},
            .output = {&output, 1}};
  return lane.Run(std::array{&task}).status();
}

}  // namespace

absl::StatusOr<int> CountCudaDevices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  if (error == cudaErrorInsufficientDriver) {
    return absl::NotFoundError("no NVIDIA driver for CUDA 12 or later is installed");
  }
  return absl::NotFoundError(cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
}

absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice(int ordinal, int lanes,
                                                       int64_t max_batch_bytes) {
  cudaDeviceProp properties{};
  ABSL_RETURN_IF_ERROR(ToStatus(cudaGetDeviceProperties(&properties, ordinal), "querying the GPU"));
  Device::Lanes pool(lanes);
  for (std::unique_ptr<Lane>& lane : pool) {
    ABSL_ASSIGN_OR_RETURN(lane, MakeCudaLane(ordinal, max_batch_bytes));
    ABSL_RETURN_IF_ERROR(TryLane(*lane));
  }
  return std::make_unique<CudaDevice>(
      ordinal,
      DeviceInfo{.name = absl::StrCat("cuda:", ordinal),
                 .description = properties.name,
                 .uuid = internal::GpuUuidText({properties.uuid.bytes, sizeof(properties.uuid)}),
                 .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem)},
      std::move(pool));
}

}  // namespace narrowcast::engine
