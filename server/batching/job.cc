#include "narrowcast/server/batching/job.h"

#include <algorithm>
#include <utility>

#include "narrowcast/kernels/bit_copy.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/resolve_scaled.h"

namespace narrowcast::server {
namespace {

using internal::ByteWindow;
using internal::Range;
using internal::Slice;

// Memory that needs no staging is cut only so that no piece holds a lane for over a millisecond.
constexpr int64_t kHostPieceBytes = int64_t{16} << 20;
constexpr int64_t kGpuPieceBytes = int64_t{2} << 30;

ByteWindow WindowOf(DataType type, const Slice& slice) {
  return {FormatOf(type).bits, slice.first_element, slice.grid.elements};
}

}  // namespace

Job::Job(Task whole, const Options& options, Done done)
    : done_(std::move(done)), whole_(std::move(whole)), options_(options) {}

void Job::Plan(int64_t max_batch_bytes, const Device& device) {
  const ScaledCast& scaled = whole_.scaled;
  planned_at_ = absl::Now();
  unretired_elements_ = convert_limit_ = scaled.grid.elements;
  if (scaled.grid.elements > 0) work_per_element_ = device.WorkPerElement(scaled);
  weight_ = Weight({.grid = scaled.grid});
  if (scaled.grid.elements == 0 || weight_ <= max_batch_bytes) return;

  measure_limit_ = PieceLimit(max_batch_bytes, false);
  convert_limit_ = PieceLimit(max_batch_bytes, CanCutInPlace());
  if (scaled.rule == ScaleRule::kGiven || scaled.grid.elements <= convert_limit_) return;
  measures_blocks_ = !internal::SlicesHoldWholeBlocks(scaled.grid, convert_limit_);
  measuring_ = measures_blocks_ || internal::ComputesGlobalScale(scaled);
  const absl::MutexLock lock(mutex_);
  ranges_.resize(measures_blocks_ ? scaled.grid.blocks : 0);
}

// Otherwise a piece may have to be copied to the host, and so must be no larger than a batch.
bool Job::CanCutInPlace() const {
  if (!whole_.input.shared() || !whole_.output.shared()) return false;
  const ScaledCast& scaled = whole_.scaled;
  if (home() != nullptr && (options_.report_error || scaled.cast.overflow == Overflow::kError)) {
    return false;
  }
  const bool packed = FormatOf(scaled.cast.from).bits < 8 || FormatOf(scaled.cast.to).bits < 8;
  if (!whole_.has_scales() || !packed) return true;
  const int inner = scaled.grid.rank - 1;
  return scaled.grid.block[inner] % internal::kQuad == 0 &&
         (inner == 0 || scaled.grid.extent[inner] % internal::kQuad == 0);
}

int64_t Job::PieceLimit(int64_t max_batch_bytes, bool in_place) const {
  const ScaledCast& scaled = whole_.scaled;
  const double moved = std::max(
      (FormatOf(scaled.cast.from).bits + FormatOf(scaled.cast.to).bits) / 8.0, work_per_element_);
  const int64_t room = max_batch_bytes - 2 * kTaskOverheadBytes;
  const int64_t per_block = BytesPerBlock(whole_);
  if (!in_place) return internal::SliceLimit(scaled.grid, moved, per_block, room);
  const bool on_gpu = whole_.input.home() != nullptr && whole_.output.home() != nullptr;
  return std::min(
      internal::SliceLimit(scaled.grid, moved, 0, on_gpu ? kGpuPieceBytes : kHostPieceBytes),
      internal::SliceLimit(scaled.grid, 0, per_block, room));
}

const Device* Job::home() const {
  return whole_.input.home() != nullptr ? whole_.input.home() : whole_.output.home();
}

Slice Job::NextSlice() const {
  return internal::NextSlice(whole_.scaled.grid, next_element_,
                             measuring_ ? measure_limit_ : convert_limit_);
}

int64_t Job::Weight(const Slice& slice) const {
  const Cast& cast = whole_.scaled.cast;
  const int64_t elements = slice.grid.elements;
  const auto work = static_cast<int64_t>(work_per_element_ * static_cast<double>(elements));
  return kTaskOverheadBytes + BytesPerBlock(whole_) * slice.grid.blocks +
         std::max(ByteSize(cast.from, elements) + ByteSize(cast.to, elements), work);
}

void Job::HandOut(const Slice& slice, int device, absl::Time now) {
  if (devices_ == 0) queued_ = now - planned_at_;
  devices_ |= uint64_t{1} << device;
  next_element_ += slice.grid.elements;
}

absl::StatusOr<bool> Job::Prepare(Piece& piece) {
  const Slice& slice = piece.slice;
  const Cast& cast = whole_.scaled.cast;
  Task& task = piece.task;
  task.scaled = whole_.scaled;
  task.scaled.grid = slice.grid;
  if (whole_.has_scales()) {
    task.scales = cpu::internal::ScalesFrom(whole_.scaled, whole_.scales, slice.first_block);
  } else {
    task.scaled.grid.blocks = 0;
  }

  const ByteWindow in = WindowOf(cast.from, slice);
  task.input = whole_.input.Part(in.offset, in.size);
  if (in.lead_bits != 0) {
    std::vector<uint8_t> scratch;
    const absl::StatusOr<const uint8_t*> bytes = task.input.Flat(scratch);
    if (!bytes.ok()) return bytes.status();
    piece.shifted_input.resize(ByteSize(cast.from, slice.grid.elements));
    internal::ExtractBits(in, *bytes, piece.shifted_input.data());
    task.input = {piece.shifted_input.data(), std::ssize(piece.shifted_input)};
  }
  if (measuring_) {
    if (absl::Status status = Measure(piece); !status.ok()) return status;
    return false;
  }

  const ByteWindow out = WindowOf(cast.to, slice);
  task.output = whole_.output.Part(out.offset, out.size);
  const bool last = slice.first_element + slice.grid.elements == whole_.scaled.grid.elements;
  if (out.lead_bits != 0 || !(out.ends_on_byte() || last)) {
    piece.shifted_output.resize(ByteSize(cast.to, slice.grid.elements));
    task.output = {piece.shifted_output.data(), std::ssize(piece.shifted_output)};
  }
  return true;
}

// On the CPU, which measures bytes as fast as it could stage them for a GPU.
absl::Status Job::Measure(const Piece& piece) {
  std::vector<uint8_t> scratch;
  const absl::StatusOr<const uint8_t*> input = piece.task.input.Flat(scratch);
  if (!input.ok()) return input.status();
  std::vector<Range> ranges(measures_blocks_ ? piece.slice.grid.blocks : 1);
  if (measures_blocks_) {
    cpu::internal::MeasureRanges(piece.task.scaled, *input, ranges.data());
  } else {
    ranges[0] = cpu::internal::MeasureTensor(piece.task.scaled, *input);
  }
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < ranges.size(); ++i) {
    tensor_range_.Merge(ranges[i]);
    if (measures_blocks_) ranges_[piece.slice.first_block + i].Merge(ranges[i]);
  }
  return absl::OkStatus();
}

void Job::FinishMeasuring() {
  const absl::MutexLock lock(mutex_);
  ScaledCast& scaled = whole_.scaled;
  if (internal::ComputesGlobalScale(scaled)) {
    *whole_.scales.global_scale = internal::GlobalScaleOf(tensor_range_);
    scaled.global_scale_given = true;
  }
  if (measures_blocks_) {
    cpu::internal::ComputeScales(scaled, ranges_.data(), whole_.scales);
    scaled.rule = ScaleRule::kGiven;
  }
  measuring_ = false;
  next_element_ = 0;
  unretired_elements_ = scaled.grid.elements;
}

absl::Status Job::Absorb(const Piece& piece) {
  absl::Status status;
  if (options_.report_error || BreaksErrorRule(whole_.scaled.cast, piece.task.counts)) {
    status = Inspect(piece);
  }
  if (!piece.shifted_output.empty()) status.Update(DepositShifted(piece));
  const absl::MutexLock lock(mutex_);
  counts_ += piece.task.counts;
  return status;
}

absl::Status Job::DepositShifted(const Piece& piece) {
  const Slice& slice = piece.slice;
  const ByteWindow window = WindowOf(whole_.scaled.cast.to, slice);
  const TensorBytes target = whole_.output.Part(window.offset, window.size);
  std::vector<uint8_t> bytes(window.size);
  const absl::MutexLock lock(mutex_);  // A neighbour shares the first or the last byte.
  if (absl::Status status = target.CopyTo(bytes.data()); !status.ok()) return status;
  internal::DepositBits(window,
                        slice.first_element + slice.grid.elements == whole_.scaled.grid.elements,
                        piece.shifted_output.data(), bytes.data());
  return target.CopyFrom(bytes.data());
}

// Finds the element that broke Overflow::kError, or else adds up the error of quantizing.
absl::Status Job::Inspect(const Piece& piece) {
  const Task& task = piece.task;
  std::vector<uint8_t> input_scratch;
  const absl::StatusOr<const uint8_t*> input = task.input.Flat(input_scratch);
  if (!input.ok()) return input.status();

  if (BreaksErrorRule(task.scaled.cast, task.counts)) {
    const int64_t first = options_.first_index + piece.slice.first_element;
    absl::Status error =
        task.has_scales()
            ? cpu::internal::FindScaledRangeError(task.scaled, *input, task.scales, first)
            : cpu::internal::FindRangeError(task.scaled.cast, *input, task.scaled.grid.elements,
                                            first);
    if (error.ok()) error = absl::OutOfRangeError("an input element overflowed, and then changed");
    const absl::MutexLock lock(mutex_);
    if (range_error_.ok() || first < range_error_piece_) {
      range_error_ = std::move(error);
      range_error_piece_ = first;
    }
    return absl::OkStatus();
  }

  std::vector<uint8_t> output_scratch;
  const absl::StatusOr<const uint8_t*> output = task.output.Flat(output_scratch);
  if (!output.ok()) return output.status();
  cpu::internal::ErrorSums sums;
  sums.Add(task.scaled, *input, *output, task.scales);
  const absl::MutexLock lock(mutex_);
  error_sums_.Merge(sums);
  return absl::OkStatus();
}

bool Job::Retire(const Piece& piece) {
  if ((unretired_elements_ -= piece.slice.grid.elements) > 0 || finished_) return false;
  if (measuring_) {
    FinishMeasuring();
    return true;
  }
  Succeed();
  return false;
}

void Job::FinishEmpty(int device) {
  devices_ = uint64_t{1} << device;
  // Its blocks, if it has any, still get scales.
  if (whole_.scaled.rule != ScaleRule::kGiven) {
    cpu::internal::ConvertScaled(whole_.scaled, nullptr, nullptr, whole_.scales);
  }
  Succeed();
}

void Job::Succeed() {
  absl::ReleasableMutexLock lock(mutex_);
  absl::StatusOr<JobResult> result =
      JobResult{.counts = counts_, .devices = devices_, .queued = queued_};
  if (options_.report_error) result->error = error_sums_.Result();
  if (!range_error_.ok()) result = range_error_;
  lock.Release();
  Finish(result);
}

void Job::Finish(const absl::StatusOr<JobResult>& result) {
  if (!finished_.exchange(true)) done_(result);
}

}  // namespace narrowcast::server
