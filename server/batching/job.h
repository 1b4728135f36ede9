// One conversion, cut into pieces that each fit a lane.
//
// If a scale depends on more than one piece, the job first has all pieces measured, and only then
// has them converted. Its WorkQueue's owner must serialize the calls that hand out pieces. The rest
// are thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/server/devices/device.h"

namespace narrowcast::server {

struct JobResult {
  Counts counts;
  QuantizationError error;  // If it was asked for.
  uint64_t devices = 0;     // A bit for each device that ran a piece.
  absl::Duration queued;    // Until its first piece had a lane.
};

class Job;

struct Piece {
  std::shared_ptr<Job> job;
  internal::Slice slice;
  Task task;
  // Stand-ins for packed data that starts or ends inside a byte.
  std::vector<uint8_t> shifted_input;
  std::vector<uint8_t> shifted_output;
};

class Job {
 public:
  struct Options {
    bool report_error = false;
    int64_t first_index = 0;  // Added to the index in an OUT_OF_RANGE message.
  };

  // Called once, on any thread. After a failure, pieces may still be running. The job keeps this
  // function until they end, so let it own the memory that the task points to.
  using Done = absl::AnyInvocable<void(const absl::StatusOr<JobResult>&)>;

  Job(Task whole, const Options& options, Done done);

  // Decides where to cut. Comes before all that follows.
  void Plan(int64_t max_batch_bytes, const Device& device);

  bool large() const { return weight_ >= kLargeTaskBytes + kTaskOverheadBytes; }
  // If set, the only device that can run it.
  const Device* home() const;
  absl::Time planned_at() const { return planned_at_; }

  bool has_piece() const { return next_element_ < whole_.scaled.grid.elements; }
  internal::Slice NextSlice() const;
  // What the whole job, or a slice, takes of a batch: its bytes, or its work if that is more.
  int64_t weight() const { return weight_; }
  int64_t Weight(const internal::Slice& slice) const;
  void HandOut(const internal::Slice& slice, int device, absl::Time now);

  // Fills in piece.task and returns true, or measures the piece here and returns false.
  absl::StatusOr<bool> Prepare(Piece& piece);
  // Takes in the results of a task that has run.
  absl::Status Absorb(const Piece& piece);

  // Counts a piece as done. True if that ends the measuring, so that there are pieces to queue.
  [[nodiscard]] bool Retire(const Piece& piece);

  // For a job with no elements.
  void FinishEmpty(int device);
  // Does nothing if the job has finished.
  void Fail(const absl::Status& status) { Finish(status); }
  bool finished() const { return finished_; }

 private:
  int64_t PieceLimit(int64_t max_batch_bytes, bool in_place) const;
  bool CanCutInPlace() const;
  absl::Status Measure(const Piece& piece);
  void FinishMeasuring();
  absl::Status DepositShifted(const Piece& piece);
  absl::Status Inspect(const Piece& piece);
  void Succeed();
  void Finish(const absl::StatusOr<JobResult>& result);

  // First, so that what it owns outlives the rest.
  Done done_;
  Task whole_;
  const Options options_;
  absl::Time planned_at_;
  double work_per_element_ = 0;
  int64_t weight_ = 0;
  int64_t convert_limit_ = 0;
  int64_t measure_limit_ = 0;

  // These change only while no piece is out.
  bool measuring_ = false;
  bool measures_blocks_ = false;

  int64_t next_element_ = 0;
  uint64_t devices_ = 0;
  absl::Duration queued_;
  std::atomic<int64_t> unretired_elements_ = 0;
  std::atomic<bool> finished_ = false;

  absl::Mutex mutex_;
  Counts counts_ ABSL_GUARDED_BY(mutex_);
  internal::Range tensor_range_ ABSL_GUARDED_BY(mutex_);
  std::vector<internal::Range> ranges_ ABSL_GUARDED_BY(mutex_);
  cpu::internal::ErrorSums error_sums_ ABSL_GUARDED_BY(mutex_);
  absl::Status range_error_ ABSL_GUARDED_BY(mutex_);
  int64_t range_error_piece_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace narrowcast::server
