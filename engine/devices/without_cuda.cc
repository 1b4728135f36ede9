// What a build with no CUDA has in place of the files that need it.
#include "narrowcast/engine/devices/cuda_device.h"
#include "narrowcast/engine/devices/on_stream.h"

namespace narrowcast::engine {

absl::StatusOr<int> CountCudaDevices() { return absl::NotFoundError("this build has no CUDA"); }

absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice(int /*ordinal*/, int /*lanes*/,
                                                       int64_t /*max_batch_bytes*/) {
  return CountCudaDevices().status();
}

absl::Status ConvertOnStream(const Request& /*request*/, const StreamWork& /*work*/,
                             GpuAllocator /*allocate*/) {
  return absl::FailedPreconditionError(
      "this build has no CUDA; install it again with NARROWCAST_CUDA=1, or move the tensor to the "
      "CPU");
}

// No conversion gets as far as having any.
QuantizationError ReadErrorSums(const void* /*bytes*/) { return {}; }

absl::Status AwaitStream(int /*ordinal*/, void* /*stream*/) { return CountCudaDevices().status(); }

}  // namespace narrowcast::engine
