#include "narrowcast/kernels/cuda/gather.h"
#include "narrowcast/kernels/cuda/launch.h"

namespace narrowcast::gpu::internal {
namespace {

constexpr int kVectorBytes = sizeof(uint4);
constexpr int kWindowVectors = kGatherWindowBytes / kVectorBytes;

// The loads cross PCIe, so they are aligned and wide. Beside them, storing single bytes is free.
__global__ void __launch_bounds__(kThreads) Gather(const GatherRow* table) {
  __shared__ uint4 window[kWindowVectors];
  const GatherRow row = table[blockIdx.x];
  const int begin = static_cast<int>(reinterpret_cast<uintptr_t>(row.from) % kGatherWindowBytes);
  const int end = begin + static_cast<int>(row.size);
  const auto* const source = reinterpret_cast<const uint4*>(row.from - begin);
#pragma unroll
  for (int step = 0; step < kWindowVectors / kThreads; ++step) {
    const int i = step * kThreads + static_cast<int>(threadIdx.x);
    if (i >= begin / kVectorBytes && i * kVectorBytes < end) window[i] = source[i];
  }
  __syncthreads();
  for (int i = begin + static_cast<int>(threadIdx.x); i < end; i += kThreads) {
    row.to[i - begin] = reinterpret_cast<const uint8_t*>(window)[i];
  }
}

}  // namespace

cudaError_t LaunchGather(const GatherRow* table, int64_t rows, cudaStream_t stream) {
  return Launch(Gather, rows, kThreads, table, stream);
}

}  // namespace narrowcast::gpu::internal
