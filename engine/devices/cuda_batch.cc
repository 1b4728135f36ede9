#include "narrowcast/engine/devices/cuda_batch.h"

#include <algorithm>
#include <cstring>

#include "absl/log/check.h"
#include "narrowcast/engine/devices/stream_copy.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

using namespace gpu::internal;
using internal::DivideUp;

constexpr int64_t kPcieLineBytes = 128;

static_assert(2 * kPcieLineBytes + sizeof(ScaledProblem) + 256 <= kTaskOverheadBytes);

static_assert(sizeof(DeviceErrorSums) + 256 <= kTaskOverheadBytes);

bool IsLarge(const Task& task) { return task.input.size() + task.output.size() >= kLargeTaskBytes; }

// Such a cast may have more segments than a table has room for.
bool IsLargeAndInPlace(const Task& task) {
  return IsLarge(task) && task.input.gpu() != nullptr && task.output.gpu() != nullptr;
}

bool ComputesScales(const Task& task) { return task.scaled.rule != ScaleRule::kGiven; }

int64_t ScaleBytes(const Task& task) {
  return ByteSize(task.scaled.scale_type, task.scaled.grid.blocks);
}

}  // namespace

template <typename T>
T* CudaBatch::Reserve(uint8_t* buffer, int64_t count, int64_t alignment) {
  const int64_t offset = DivideUp(used_, alignment) * alignment;
  used_ = offset + count * static_cast<int64_t>(sizeof(T));
  CHECK_LE(used_, buffers_.size) << "the batcher overfilled a lane";
  return reinterpret_cast<T*>(buffer + offset);
}

template <typename T>
T* CudaBatch::InPinned(T* in_device) const {
  return reinterpret_cast<T*>(buffers_.pinned +
                              (reinterpret_cast<const uint8_t*>(in_device) - buffers_.device));
}

// Null `values` stand for zeros.
template <typename T>
T* CudaBatch::Upload(const T* values, int64_t count) {
  T* const place = Reserve<T>(buffers_.device, count);
  if (values == nullptr) {
    std::fill_n(InPinned(place), count, T{});
  } else {
    std::copy_n(values, count, InPinned(place));
  }
  return place;
}

absl::Status CudaBatch::Stage(std::span<Task* const> tasks, const LaneBuffers& buffers) {
  buffers_ = buffers;
  used_ = 0;
  counted_.clear();
  casts_.clear();
  for (Task* task : tasks) {
    (task->has_scales() || IsLargeAndInPlace(*task) ? counted_ : casts_)
        .push_back({.task = task, .input = task->input.gpu()});
  }

  GatherInputs();
  download_begin_ = used_;
  for (Placed& placed : counted_) ReserveResults(placed);
  Counts* counts = Upload<Counts>(nullptr, std::ssize(counted_));
  upload_begin_ = reinterpret_cast<uint8_t*>(counts) - buffers_.device;
  for (Placed& placed : counted_) {
    if (placed.task->report_error) placed.error_sums = Upload<DeviceErrorSums>(nullptr, 1);
  }
  download_end_ = used_;
  for (Placed& placed : counted_) {
    ABSL_RETURN_IF_ERROR(StageInput(placed, buffers_.device));
    placed.counts = counts++;
    const Task& task = *placed.task;
    placed.own_launch =
        IsLarge(task) || counted_.size() == 1 || task.report_error || task.scaled.search.enabled();
    if (task.has_scales()) PlanScaled(placed);
  }
  WriteScaledTables();
  upload_end_ = used_;
  for (Placed& placed : counted_) {
    if (!placed.own_launch || !placed.task->has_scales()) continue;
    placed.scratch = Reserve<uint8_t>(buffers_.device, placed.Sequence().ScratchBytes());
  }
  absl::Status status = StageCasts();
  FinishStreamCopies();
  return status;
}

void CudaBatch::GatherInputs() {
  gathered_.Clear();
  for (std::vector<Placed>* kind : {&counted_, &casts_}) {
    for (Placed& placed : *kind) {
      const TensorBytes& input = placed.task->input;
      if (!GatherList::Pays(input)) continue;
      auto* const place = Reserve<uint8_t>(buffers_.device, input.size(), kPcieLineBytes);
      gathered_.Add(input, InPinned(place), place);
      placed.input = place;
    }
  }
  auto* const table = Reserve<GatherRow>(buffers_.pinned, std::ssize(gathered_.rows()));
  std::ranges::copy(gathered_.rows(), table);
  gather_table_ = table;
}

void CudaBatch::ReserveResults(Placed& placed) {
  const Task& task = *placed.task;
  placed.output = task.output.gpu();
  if (placed.output == nullptr) {
    placed.output = Reserve<uint8_t>(buffers_.device, task.output.size(), kPcieLineBytes);
  }
  if (!ComputesScales(task)) return;
  placed.scales.scale = Reserve<uint8_t>(buffers_.device, ScaleBytes(task));
  if (task.scales.zero_point != nullptr) {
    placed.scales.zero_point = Reserve<int32_t>(buffers_.device, task.scaled.grid.blocks);
  }
  if (internal::ComputesGlobalScale(task.scaled)) {
    placed.scales.global_scale = Reserve<float>(buffers_.device, 1);
  }
}

absl::Status CudaBatch::StageInput(Placed& placed, uint8_t* buffer) {
  const TensorBytes& input = placed.task->input;
  if (placed.input != nullptr) return absl::OkStatus();
  placed.input = Reserve<uint8_t>(buffer, input.size(), kPcieLineBytes);
  uint8_t* pinned = buffers_.pinned + (placed.input - buffer);
  if (!IsLarge(*placed.task) || input.chunks().empty()) return input.CopyTo(pinned);
  for (const std::string_view chunk : input.chunks().Chunks()) {
    StreamCopy(chunk, pinned);
    pinned += chunk.size();
  }
  return absl::OkStatus();
}

void CudaBatch::PlanScaled(Placed& placed) {
  const Task& task = *placed.task;
  if (!ComputesScales(task)) {
    placed.scales.scale = Upload(static_cast<const uint8_t*>(task.scales.scale), ScaleBytes(task));
    if (task.scales.zero_point != nullptr) {
      placed.scales.zero_point = Upload(task.scales.zero_point, task.scaled.grid.blocks);
    }
  }
  if (task.scales.global_scale != nullptr && placed.scales.global_scale == nullptr) {
    placed.scales.global_scale = Upload(task.scales.global_scale, 1);
  }
  if (const int64_t count = internal::ImportanceElements(task.scaled.search); count > 0) {
    placed.scales.importance = Upload(task.scales.importance, count);
  }
  if (placed.own_launch) return;
  placed.plan = gpu::internal::PlanScaled(task.scaled, placed.input, placed.output, placed.scales,
                                          KernelChoice::kGeneral);
  placed.plan.problem.counts = placed.counts;
  placed.plan.problem.ranges = Upload<Range>(nullptr, placed.plan.problem.range_count);
}

void CudaBatch::WriteScaledTables() {
  const auto sharing = std::ranges::partition(counted_, &Placed::own_launch);
  auto* const problems = Reserve<ScaledProblem>(buffers_.device, std::ssize(sharing));
  std::ranges::transform(sharing, InPinned(problems),
                         [](const Placed& placed) { return placed.plan.problem; });
  problems_ = problems;
  for (const gpu::internal::Stage stage : kStages) {
    int64_t count = 0;
    for (const Placed& placed : sharing) count += placed.plan.stages[stage].thread_blocks;
    auto* const rows = Reserve<ScaledRow>(buffers_.device, count);
    scaled_rows_[stage] = {rows, static_cast<size_t>(count)};
    ScaledRow* row = InPinned(rows);
    for (uint32_t problem = 0; problem < sharing.size(); ++problem) {
      for (uint32_t segment = 0; segment < sharing[problem].plan.stages[stage].thread_blocks;
           ++segment) {
        *row++ = {.problem = problem, .segment = segment};
      }
    }
  }
}

absl::Status CudaBatch::StageCasts() {
  segments_ = {};
  if (casts_.empty()) return absl::OkStatus();
  cast_kernel_ = KernelFor(casts_.front().task->scaled.cast);
  for (const Placed& placed : casts_) {
    if (KernelFor(placed.task->scaled.cast).entry != cast_kernel_.entry)
      cast_kernel_ = GeneralKernel();
  }
  const int64_t step = cast_kernel_.segment_elements;
  int64_t rows = 0;
  for (Placed& placed : casts_) {
    placed.end_row = rows += DivideUp(placed.task->scaled.grid.elements, step);
  }
  segments_ = {Reserve<Segment>(buffers_.pinned, rows), static_cast<size_t>(rows)};
  tallies_ = Reserve<Tally>(buffers_.pinned, rows);

  auto segment = segments_.begin();
  for (Placed& placed : casts_) {
    const Task& task = *placed.task;
    ABSL_RETURN_IF_ERROR(StageInput(placed, buffers_.pinned));
    placed.output = task.output.gpu();
    if (placed.output == nullptr) {
      placed.output = Reserve<uint8_t>(buffers_.pinned, task.output.size(), kPcieLineBytes);
    }
    const Cast& cast = task.scaled.cast;
    const int64_t elements = task.scaled.grid.elements;
    for (int64_t first = 0; first < elements; first += step) {
      *segment++ = {.input = placed.input + ByteSize(cast.from, first),
                    .output = placed.output + ByteSize(cast.to, first),
                    .count = std::min(step, elements - first),
                    .cast = cast.Skipping(first)};
    }
  }
  return absl::OkStatus();
}

cudaError_t CudaBatch::Launch(cudaStream_t stream) const {
  cudaError_t error = cudaSuccess;
  const auto note = [&](cudaError_t result) {
    if (error == cudaSuccess) error = result;
  };
  note(LaunchGather(gather_table_, std::ssize(gathered_.rows()), stream));
  note(LaunchTable(cast_kernel_, segments_.data(), static_cast<int>(segments_.size()), tallies_,
                   stream));
  if (counted_.empty()) return error;

  note(cudaMemcpyAsync(buffers_.device + upload_begin_, buffers_.pinned + upload_begin_,
                       upload_end_ - upload_begin_, cudaMemcpyHostToDevice, stream));
  for (const gpu::internal::Stage stage : kStages) {
    const std::span<const ScaledRow> rows = scaled_rows_[stage];
    note(LaunchStageTable(stage, problems_, rows.data(), static_cast<int>(rows.size()), stream));
  }
  for (const Placed& placed : counted_) {
    const ScaledCast& scaled = placed.task->scaled;
    if (!placed.task->has_scales()) {
      note(LaunchTensor(KernelFor(scaled.cast), scaled.cast, placed.input, placed.output,
                        scaled.grid.elements, placed.counts, stream));
    } else if (placed.own_launch) {
      note(placed.Sequence().Launch(placed.scratch, stream));
    }
  }
  note(cudaMemcpyAsync(buffers_.pinned + download_begin_, buffers_.device + download_begin_,
                       download_end_ - download_begin_, cudaMemcpyDeviceToHost, stream));
  return error;
}

absl::Status CudaBatch::Collect() const {
  absl::Status status;
  for (const Placed& placed : counted_) {
    Task& task = *placed.task;
    task.counts = *InPinned(placed.counts);
    if (task.report_error) task.error_sums = InPinned(placed.error_sums)->ToSums();
    if (task.output.gpu() == nullptr) status.Update(task.output.CopyFrom(InPinned(placed.output)));
    if (ComputesScales(task)) CollectScales(placed);
  }
  int64_t row = 0;
  for (const Placed& placed : casts_) {
    Task& task = *placed.task;
    task.counts = {};
    for (; row < placed.end_row; ++row) task.counts += tallies_[row].ToCounts();
    if (task.output.gpu() == nullptr) status.Update(task.output.CopyFrom(placed.output));
  }
  return status;
}

void CudaBatch::CollectScales(const Placed& placed) const {
  const Task& task = *placed.task;
  std::memcpy(task.scales.scale, InPinned(static_cast<uint8_t*>(placed.scales.scale)),
              ScaleBytes(task));
  if (task.scales.zero_point != nullptr) {
    std::copy_n(InPinned(placed.scales.zero_point), task.scaled.grid.blocks,
                task.scales.zero_point);
  }
  if (internal::ComputesGlobalScale(task.scaled)) {
    *task.scales.global_scale = *InPinned(placed.scales.global_scale);
  }
}

}  // namespace narrowcast::engine
