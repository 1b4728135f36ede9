// One request as the batcher holds it: a cutter, and the count of which pieces are where.
//
// Each piece is handed out to a batch, run, and retired. If the cutter has to measure, every piece
// goes round once for that, and the job is then queued again to be converted. A job finishes once:
// when its last piece is retired, or earlier if it is failed.
//
// The owner of its WorkQueue must serialize NextPiece and HandOut. The rest are thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "narrowcast/engine/cutting/cutter.h"
#include "narrowcast/engine/devices/device.h"

namespace narrowcast::engine {

struct JobResult {
  Totals totals;
  uint64_t devices = 0;   // A bit for each device that ran a piece.
  absl::Duration queued;  // Until its first piece had a lane.
};

class Job {
 public:
  // Called once, on any thread. After a failure, pieces may still be running. The job keeps this
  // function until they end, so let it own the memory that the task points to.
  using Done = absl::AnyInvocable<void(const absl::StatusOr<JobResult>&)>;

  Job(Task whole, Done done);

  // Decides where to cut. Comes before all that follows.
  void Plan(int64_t max_batch_bytes, const Device& device);

  bool large() const { return weight_ >= kLargeTaskBytes + kTaskOverheadBytes; }
  // If set, the only device that can run it.
  const Device* home() const;
  absl::Time planned_at() const { return planned_at_; }

  bool has_piece() const { return next_element_ < elements(); }
  Piece NextPiece() const { return cutter_.PieceAt(next_element_); }
  // What the whole job, or a piece, takes of a batch: its bytes, or its work if that is more.
  int64_t weight() const { return weight_; }
  int64_t Weight(const Piece& piece) const;
  void HandOut(const Piece& piece, int device, absl::Time now);

  // For the pieces that have been handed out.
  Cutter& cutter() { return cutter_; }

  // Counts a piece as done. True if that ends the measuring, so that there are pieces to queue.
  [[nodiscard]] bool Retire(const Piece& piece);

  // For a job with no elements.
  void FinishEmpty(int device);
  // Does nothing if the job has finished.
  void Fail(const absl::Status& status) { Finish(status); }
  bool finished() const { return finished_; }

 private:
  int64_t elements() const { return cutter_.whole().scaled.grid.elements; }
  bool CanCutInPlace() const;
  void Succeed();
  void Finish(const absl::StatusOr<JobResult>& result);

  // First, so that what it owns outlives the rest.
  Done done_;
  Cutter cutter_;
  absl::Time planned_at_;
  Cost cost_;
  int64_t weight_ = 0;

  int64_t next_element_ = 0;
  uint64_t devices_ = 0;
  absl::Duration queued_;
  std::atomic<int64_t> unretired_elements_ = 0;
  std::atomic<bool> finished_ = false;
};

// A batch's entry. It keeps its job alive.
struct JobPiece {
  std::shared_ptr<Job> job;
  PieceTask work;
};

}  // namespace narrowcast::engine
