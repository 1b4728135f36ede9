#include "narrowcast/engine/batching/job.h"

#include <optional>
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
  cost_ = Cost::OnLane(cutter_.whole(), device.WorkPerElement(scaled));
  weight_ = Weight({.grid = scaled.grid, .columns = scaled.search.columns});
  if (weight_ <= max_batch_bytes) return;
  const Task& whole = cutter_.whole();
  const bool on_gpu = whole.input.home() != nullptr && whole.output.home() != nullptr;
  const int64_t in_place = on_gpu ? kGpuPieceBytes : kHostPieceBytes;
  cutter_.Cut(cost_, max_batch_bytes - 2 * kTaskOverheadBytes,
              CanCutInPlace() ? std::optional(in_place) : std::nullopt);
}

// Otherwise a piece may have to be copied to the host, and so must be no larger than a batch.
bool Job::CanCutInPlace() const {
  const Task& whole = cutter_.whole();
  if (!whole.input.shared() || !whole.output.shared()) return false;
  const ScaledCast& scaled = whole.scaled;
  if (home() != nullptr && scaled.cast.modes.overflow == Overflow::kError) {
    return false;
  }
  const bool packed = FormatOf(scaled.cast.from).bits < 8 || FormatOf(scaled.cast.to).bits < 8;
  if (!whole.has_scales() || !packed) return true;
  const int inner = scaled.grid.rank - 1;
  return scaled.grid.block[inner] % internal::kQuad == 0 &&
         (inner == 0 || scaled.grid.extent[inner] % internal::kQuad == 0);
}

const Device* Job::home() const {
  const Task& whole = cutter_.whole();
  return whole.input.home() != nullptr ? whole.input.home() : whole.output.home();
}

int64_t Job::Weight(const Piece& piece) const {
  const Task& whole = cutter_.whole();
  const bool has_more = whole.report_error || whole.scaled.search.enabled();
  return kTaskOverheadBytes * (has_more ? 2 : 1) + cost_.Of(piece);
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
