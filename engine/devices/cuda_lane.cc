#include "narrowcast/engine/devices/cuda_lane.h"

#include "narrowcast/engine/devices/cuda_batch.h"
#include "narrowcast/kernels/cuda/status.h"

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
    absl::Status status = ToStatus(cudaSetDevice(ordinal_), "selecting the device");
    if (status.ok()) status = batch_.Stage(tasks, buffers_);
    if (!status.ok()) return status;
    LaneReport report{.staging = absl::Now() - start};

    gpu::internal::launches_of_thread = 0;
    status = ToStatus(batch_.Launch(stream_), "a launch");
    report.launches = static_cast<int>(gpu::internal::launches_of_thread);
    if (status.ok()) status = ToStatus(cudaStreamSynchronize(stream_), "a batch");
    if (!status.ok()) return status;

    const absl::Time converted = absl::Now();
    status = batch_.Collect();
    if (!status.ok()) return status;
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
  auto lane = std::make_unique<CudaLane>(ordinal);
  const absl::Status status =
      ToStatus(lane->Allocate(LaneBufferBytes(max_batch_bytes)), "allocating a stream's buffers");
  if (!status.ok()) return status;
  return lane;
}

}  // namespace narrowcast::engine
