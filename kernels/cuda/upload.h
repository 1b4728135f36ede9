// Copies a few host bytes to the GPU as the arguments of kernels. Unlike cudaMemcpyAsync from
// pageable memory, that never waits for the stream, and a CUDA graph keeps the bytes themselves
// and not their address.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace narrowcast::gpu::internal {

// `from` may be freed as soon as this returns. It takes a launch for every 4 kB.
cudaError_t LaunchUpload(const void* from, void* to, int64_t size, cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
