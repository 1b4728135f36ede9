// A CUDA stream with a pinned buffer and a device buffer, all made at the start.
#include "narrowcast/engine/devices/cuda_batch.h"
#include "narrowcast/engine/devices/cuda_device.h"
#include "narrowcast/kernels/cuda/status.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

using gpu::internal::ToStatus;

class CudaLane final : public Lane {
 public:
  explicit CudaLane(int ordinal) : ordinal_(ordinal) {}
  CudaLane(const CudaLane&) = delete;
  CudaLane& operator=(const CudaLane&) = delete;

  ~CudaLane() override {
    cudaSetDevice(ordinal_);
    cudaFree(buffers_.device);
    cudaFreeHost(buffers_.pinned);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  cudaError_t Allocate(int64_t size) {
    buffers_.size = size;
    cudaError_t error = cudaSetDevice(ordinal_);
    if (error == cudaSuccess) error = cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    if (error == cudaSuccess) error = cudaMalloc(reinterpret_cast<void**>(&buffers_.device), size);
    if (error != cudaSuccess) return error;
    return cudaHostAlloc(reinterpret_cast<void**>(&buffers_.pinned), size, cudaHostAllocMapped);
  }

  absl::StatusOr<LaneReport> Run(std::span<Task* const> tasks) override {
    const absl::Time start = absl::Now();
    ABSL_RETURN_IF_ERROR(ToStatus(cudaSetDevice(ordinal_), "selecting the device"));
    ABSL_RETURN_IF_ERROR(batch_.Stage(tasks, buffers_));
    LaneReport report{.staging = absl::Now() - start};

    gpu::internal::launches_of_thread = 0;
    ABSL_RETURN_IF_ERROR(ToStatus(batch_.Launch(stream_), "a launch"));
    report.launches = static_cast<int>(gpu::internal::launches_of_thread);
    ABSL_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(stream_), "a batch"));

    const absl::Time converted = absl::Now();
    ABSL_RETURN_IF_ERROR(batch_.Collect());
    report.staging += absl::Now() - converted;
    return report;
  }

 private:
  int ordinal_;
  cudaStream_t stream_ = nullptr;
  LaneBuffers buffers_;
  CudaBatch batch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Lane>> MakeCudaLane(int ordinal, int64_t max_batch_bytes) {
  // The excess is for tables.
  const int64_t bytes = max_batch_bytes + max_batch_bytes / 8 + kLargeTaskBytes;
  auto lane = std::make_unique<CudaLane>(ordinal);
  ABSL_RETURN_IF_ERROR(ToStatus(lane->Allocate(bytes), "allocating a stream's buffers"));
  return lane;
}

}  // namespace narrowcast::engine
