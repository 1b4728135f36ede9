#include "narrowcast/engine/batching/job.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace narrowcast::engine {
namespace {

// Memory that needs no staging is cut only so that no piece holds a lane for over a millisecond.
constexpr int64_t kHostPieceBytes = int64_t{16} << 20;
constexpr int64_t kGpuPieceBytes = int64_t{2} << 30;

}  // namespace

Job::Job(Task whole, Done done) : done_(std::move(done)), cutter_(std::move(whole)) {}

void Job::Plan(int64_t max_batch_bytes, const Device& device) {
  const ScaledCast& scaled = cutter_.whole().scaled;
  planned_at_ = absl::Now();
  unretired_elements_ = elements();
  work_per_element_ = device.WorkPerElement(scaled);
  weight_ = Weight({.grid = scaled.grid, .columns = scaled.search.columns});
  if (elements() == 0 || weight_ <= max_batch_bytes) return;
  if (scaled.search.enabled()) {
    const double per_element =
        BytesPerElement(scaled.cast) + static_cast<double>(SearchBytesPerElement(scaled.search)) +
        static_cast<double>(BytesPerBlock(cutter_.whole())) /
            static_cast<double>(std::min(scaled.search.width, scaled.search.columns));
    return cutter_.CutIntoTiles({std::max(per_element, work_per_element_),
                                 static_cast<double>(SearchBytesPerColumn(scaled.search))},
                                max_batch_bytes - 2 * kTaskOverheadBytes);
  }
  cutter_.Cut(PieceLimit(max_batch_bytes, CanCutInPlace()), PieceLimit(max_batch_bytes, false));
}

// Otherwise a piece may have to be copied to the host, and so must be no larger than a batch.
bool Job::CanCutInPlace() const {
  const Task& whole = cutter_.whole();
  if (!whole.input.shared() || !whole.output.shared()) return false;
  const ScaledCast& scaled = whole.scaled;
  if (home() != nullptr && scaled.cast.overflow == Overflow::kError) {
    return false;
  }
  const bool packed = FormatOf(scaled.cast.from).bits < 8 || FormatOf(scaled.cast.to).bits < 8;
  if (!whole.has_scales() || !packed) return true;
  const int inner = scaled.grid.rank - 1;
  return scaled.grid.block[inner] % internal::kQuad == 0 &&
         (inner == 0 || scaled.grid.extent[inner] % internal::kQuad == 0);
}

int64_t Job::PieceLimit(int64_t max_batch_bytes, bool in_place) const {
  const Task& whole = cutter_.whole();
  const BlockGrid& grid = whole.scaled.grid;
  const double per_element = std::max(BytesPerElement(whole.scaled.cast), work_per_element_);
  const int64_t room = max_batch_bytes - 2 * kTaskOverheadBytes;
  const int64_t per_block = BytesPerBlock(whole);
  if (!in_place) return internal::PieceLimit(grid, per_element, per_block, room);
  const bool on_gpu = whole.input.home() != nullptr && whole.output.home() != nullptr;
  return std::min(
      internal::PieceLimit(grid, per_element, 0, on_gpu ? kGpuPieceBytes : kHostPieceBytes),
      internal::PieceLimit(grid, 0, per_block, room));
}

const Device* Job::home() const {
  const Task& whole = cutter_.whole();
  return whole.input.home() != nullptr ? whole.input.home() : whole.output.home();
}

int64_t Job::Weight(const Piece& piece) const {
  const Task& whole = cutter_.whole();
  const Cast& cast = whole.scaled.cast;
  const int64_t count = piece.grid.elements;
  const auto work = static_cast<int64_t>(work_per_element_ * static_cast<double>(count));
  const Search& search = whole.scaled.search;
  const int64_t bytes =
      ByteSize(cast.from, count) + ByteSize(cast.to, count) + SearchBytesPerElement(search) * count;
  // Even a partial window has a whole one's moments.
  const int64_t unit = std::max<int64_t>(search.window, 1);
  const int64_t columns = internal::DivideUp(piece.columns, unit) * unit;
  return kTaskOverheadBytes * (whole.report_error || search.enabled() ? 2 : 1) +
         BytesPerBlock(whole) * piece.grid.blocks + SearchBytesPerColumn(search) * columns +
         std::max(bytes, work);
}

void Job::HandOut(const Piece& piece, int device, absl::Time now) {
  if (devices_ == 0) queued_ = now - planned_at_;
  devices_ |= uint64_t{1} << device;
  next_element_ += piece.grid.elements;
}

bool Job::Retire(const Piece& piece) {
  if ((unretired_elements_ -= piece.grid.elements) > 0 || finished_) return false;
  if (!cutter_.measuring()) {
    Succeed();
    return false;
  }
  cutter_.FinishMeasuring();
  next_element_ = 0;
  unretired_elements_ = elements();
  return true;
}

void Job::FinishEmpty(int device) {
  devices_ = uint64_t{1} << device;
  Succeed();
}

void Job::Succeed() {
  const absl::StatusOr<Totals> totals = cutter_.Finish();
  if (!totals.ok()) return Finish(totals.status());
  Finish(JobResult{.totals = *totals, .devices = devices_, .queued = queued_});
}

void Job::Finish(const absl::StatusOr<JobResult>& result) {
  if (!finished_.exchange(true)) done_(result);
}

}  // namespace narrowcast::engine
