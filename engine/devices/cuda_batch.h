// Lays a batch out in a lane's buffers, launches its kernels and collects their results.
//
// Casts read and write the pinned buffer across PCIe, since for a single pass that beats a copy in
// each direction. They share one launch through a table of segments. Scaled tasks need atomics and
// may take two passes, so they go through the device buffer, in one copy each way for the batch.
// Before either, one launch gathers the larger messages from where they were received.
//
//     | gathered | outputs, new scales | counts, errors | inputs, scales, tables | scratch | casts
//     |
//                |<------------ downloaded ------------>|
//                                      |<-------------- uploaded --------------->|
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "narrowcast/engine/devices/gather_list.h"
#include "narrowcast/engine/task.h"
#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/kernels/cuda/scaled_sequence.h"

namespace narrowcast::engine {

// A byte has the same offset in both. With unified addressing, kernels can use either pointer.
struct LaneBuffers {
  uint8_t* pinned = nullptr;
  uint8_t* device = nullptr;
  int64_t size = 0;
};

// Reused from batch to batch, so that its vectors stop allocating.
class CudaBatch {
 public:
  absl::Status Stage(std::span<Task* const> tasks, const LaneBuffers& buffers);
  cudaError_t Launch(cudaStream_t stream) const;
  // Once the stream is done.
  absl::Status Collect() const;

 private:
  // A task, and where kernels find its parts.
  struct Placed {
    Task* task = nullptr;
    const uint8_t* input = nullptr;
    uint8_t* output = nullptr;
    Scales scales;
    Counts* counts = nullptr;
    gpu::internal::DeviceErrorSums* error_sums = nullptr;
    bool own_launch = false;
    uint8_t* scratch = nullptr;      // Of a scaled task with its own launches.
    int64_t end_row = 0;             // Of a cast in the table.
    gpu::internal::ScaledPlan plan;  // Of one that shares them.

    gpu::internal::ScaledSequence Sequence() const {
      return {task->scaled, input, output, scales, counts, error_sums};
    }
  };

  template <typename T>
  T* Reserve(uint8_t* buffer, int64_t count, int64_t alignment = 32);
  template <typename T>
  T* Upload(const T* values, int64_t count);
  template <typename T>
  T* InPinned(T* in_device) const;

  void GatherInputs();
  void ReserveResults(Placed& placed);
  absl::Status StageInput(Placed& placed, uint8_t* buffer);
  void PlanScaled(Placed& placed);
  void WriteScaledTables();
  absl::Status StageCasts();
  void CollectScales(const Placed& placed) const;

  LaneBuffers buffers_;
  int64_t used_ = 0;
  int64_t upload_begin_ = 0;
  int64_t upload_end_ = 0;
  int64_t download_begin_ = 0;
  int64_t download_end_ = 0;

  GatherList gathered_;
  const gpu::internal::GatherRow* gather_table_ = nullptr;

  std::vector<Placed> counted_;  // Their counts are atomics in the device buffer.
  const gpu::internal::ScaledProblem* problems_ = nullptr;
  std::array<std::span<const gpu::internal::ScaledRow>, gpu::internal::kStages.size()> scaled_rows_;

  std::vector<Placed> casts_;
  gpu::internal::CastKernel cast_kernel_;
  std::span<gpu::internal::Segment> segments_;
  gpu::internal::Tally* tallies_ = nullptr;
};

}  // namespace narrowcast::engine
