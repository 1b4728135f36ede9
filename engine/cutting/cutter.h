// Cuts a task into tasks for its pieces, and joins their results into just what the whole would
// have given. It runs none of them: the batcher, the CPU's threads and the client each do that.
//
// A cutter goes through these states, and never back:
//
//   1. New. Cut() sets the size of the pieces. Without it, the whole tensor is one piece.
//   2. Measuring, only if a scale depends on more than one piece. Every piece goes to Measure(),
//      and then FinishMeasuring() settles those scales.
//   3. Converting. Every piece goes to Prepare(), is run, and goes to Join(). Then Finish().
//
// Within a state, any threads may work on different pieces, in any order. The calls that change the
// state must have the cutter to themselves.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/engine/cutting/measurement.h"
#include "narrowcast/engine/cutting/pieces.h"
#include "narrowcast/engine/cutting/tiling.h"
#include "narrowcast/engine/cutting/totals.h"
#include "narrowcast/engine/task.h"

namespace narrowcast::engine {

// The task points into it, so it may be moved but not copied once it is prepared.
struct PieceTask {
  Piece piece;
  Task task;
  // The task's output, if that is packed and its place in the whole starts or ends inside a byte.
  std::vector<uint8_t> shifted_output;
  std::unique_ptr<TileCopy> tile_copy;  // If the piece is a tile, and narrower than the tensor.
};

class Cutter {
 public:
  explicit Cutter(Task whole);

  // Each piece is to cost at most `room`. A search is cut into tiles, and the rest into runs. If a
  // run's elements can be converted where they lie, they have `room_in_place` to themselves.
  void Cut(const Cost& cost, int64_t room, std::optional<int64_t> room_in_place = std::nullopt);

  const Task& whole() const { return whole_; }
  bool measuring() const { return measuring_; }
  // The pieces of the present state: all of them, or the one that starts where the last one ended.
  PieceList pieces() const {
    return {whole_.scaled.grid.elements, [this](int64_t first) { return PieceAt(first); }};
  }
  Piece PieceAt(int64_t first_element) const {
    if (tiling_ && !measuring_) return tiling_->PieceAt(first_element);
    Piece piece = internal::NextPiece(whole_.scaled.grid, first_element, limit());
    if (!measuring_) piece.columns = whole_.scaled.search.columns;
    return piece;
  }

  // Measure, Prepare and Join fail only if GPU memory cannot be copied.
  absl::Status Measure(const Piece& piece);
  void FinishMeasuring();
  // The whole of state 2, if the cutter is in it.
  absl::Status MeasureAll(int threads);

  // Fills in all but `prepared.piece`.
  absl::Status Prepare(PieceTask& prepared) const;
  // The same but for the input, to take in results that were computed elsewhere.
  void PrepareResults(PieceTask& prepared) const;
  absl::Status Join(const PieceTask& done);
  // OUT_OF_RANGE names the first element of the whole tensor that broke Overflow::kError.
  absl::StatusOr<Totals> Finish();

 private:
  int64_t limit() const { return measuring_ ? measure_limit_ : convert_limit_; }
  bool IsLast(const Piece& piece) const;
  absl::StatusOr<TensorBytes> InputOf(const Piece& piece) const;
  absl::Status DepositShifted(const PieceTask& done);
  absl::Status FindRangeError(const Task& task);

  Task whole_;
  int64_t convert_limit_;
  int64_t measure_limit_ = 0;
  bool measuring_ = false;
  std::optional<Tiling> tiling_;
  std::optional<Measurement> measurement_;
  TotalsAdder totals_;

  absl::Mutex mutex_;
  absl::Status range_error_ ABSL_GUARDED_BY(mutex_);
  int64_t range_error_piece_ ABSL_GUARDED_BY(mutex_) = 0;  // By its first index.
};

}  // namespace narrowcast::engine
