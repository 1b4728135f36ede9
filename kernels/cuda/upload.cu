#include <algorithm>
#include <cstring>

#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/kernels/cuda/upload.h"

namespace narrowcast::gpu::internal {
namespace {

// Before CUDA 12.1, a kernel's arguments are limited to 4096 bytes.
struct UploadWork {
  uint8_t* to;
  int64_t size;
  uint8_t bytes[4000];
};

__global__ void __launch_bounds__(kThreads) Upload(const __grid_constant__ UploadWork work) {
  for (int64_t i = threadIdx.x; i < work.size; i += kThreads) work.to[i] = work.bytes[i];
}

}  // namespace

cudaError_t LaunchUpload(const void* from, void* to, int64_t size, cudaStream_t stream) {
  UploadWork work{};
  cudaError_t error = cudaSuccess;
  for (int64_t done = 0; done < size && error == cudaSuccess; done += work.size) {
    work.to = static_cast<uint8_t*>(to) + done;
    work.size = std::min<int64_t>(size - done, sizeof(work.bytes));
    std::memcpy(work.bytes, static_cast<const uint8_t*>(from) + done, work.size);
    error = Launch(Upload, 1, kThreads, work, stream);
  }
  return error;
}

}  // namespace narrowcast::gpu::internal
