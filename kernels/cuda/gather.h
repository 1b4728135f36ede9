// Joins runs of bytes that lie at any alignment, as a message's do in a socket's buffers.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace narrowcast::gpu::internal {

inline constexpr int64_t kGatherWindowBytes = int64_t{16} << 10;

// One thread block's work. Its source must not cross a multiple of kGatherWindowBytes. Up to 15
// bytes on each side of it are read too, but never from another page.
struct GatherRow {
  const uint8_t* from = nullptr;
  uint8_t* to = nullptr;
  int64_t size = 0;
};

cudaError_t LaunchGather(const GatherRow* table, int64_t rows, cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
