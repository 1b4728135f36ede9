// The jobs that wait for a lane, and the rule that makes batches of them. Not thread-safe.
//
// Small jobs wait in order of arrival, and large ones take turns piece by piece. Batches come from
// the two lines alternately, so a small job waits for at most one large batch on each lane.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "narrowcast/engine/batching/job.h"

namespace narrowcast::engine {

class WorkQueue {
 public:
  struct Limits {
    int64_t bytes = 0;
    int64_t small_jobs = 0;
    int64_t large_pieces = 0;
  };

  void Push(std::shared_ptr<Job> job);
  void Remove(const Job& job);
  std::list<std::shared_ptr<Job>> TakeAll();

  int64_t size() const { return std::ssize(small_) + std::ssize(large_); }
  // Any large job, or small ones that weigh `least_small_bytes` together.
  bool HasWorkFor(const Device& device, int64_t least_small_bytes) const;

  // There must be one.
  absl::Time oldest_small_job() const { return small_.front()->planned_at(); }

  // Appends at least one piece if there is work for the device. Returns the batch's weight.
  int64_t TakeBatch(const Device& device, int device_index, const Limits& limits,
                    std::vector<JobPiece>& batch);

 private:
  using Line = std::list<std::shared_ptr<Job>>;

  // Keeps the two totals as a job joins (1) or leaves (-1).
  void Count(const Job& job, int change);

  int64_t small_bytes_ = 0;
  int64_t tied_jobs_ = 0;  // That only one device can run.
  Line small_;
  Line large_;
  bool large_is_next_ = false;
};

}  // namespace narrowcast::engine
