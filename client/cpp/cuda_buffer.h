// Shares GPU memory with a server. It is a header so that only its users need to link CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include "narrowcast/client/cpp/shared_buffer.h"
#include "narrowcast/kernels/cuda/status.h"

namespace narrowcast {

// `allocation` is a pointer from cudaMalloc. Offsets in the buffer count from it.
inline absl::StatusOr<std::unique_ptr<SharedBuffer>> ShareCudaMemory(Client& client,
                                                                     void* allocation) {
  cudaPointerAttributes attributes{};
  cudaDeviceProp device{};
  cudaIpcMemHandle_t handle{};
  cudaError_t error = cudaIpcGetMemHandle(&handle, allocation);
  if (error == cudaSuccess) error = cudaPointerGetAttributes(&attributes, allocation);
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&device, attributes.device);
  if (error != cudaSuccess) return gpu::internal::ToStatus(error, "exporting CUDA memory");
  return SharedBuffer::OfCudaMemory(client, {handle.reserved, sizeof(handle.reserved)},
                                    {device.uuid.bytes, sizeof(device.uuid.bytes)});
}

}  // namespace narrowcast
