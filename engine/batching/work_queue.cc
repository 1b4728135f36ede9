#include "narrowcast/engine/batching/work_queue.h"

#include <algorithm>
#include <utility>

namespace narrowcast::engine {
namespace {

auto RunsOn(const Device& device) {
  return [&device](const std::shared_ptr<Job>& job) {
    return job->home() == nullptr || job->home() == &device;
  };
}

}  // namespace

void WorkQueue::Count(const Job& job, int change) {
  if (!job.large()) small_bytes_ += change * job.weight();
  if (job.home() != nullptr) tied_jobs_ += change;
}

void WorkQueue::Push(std::shared_ptr<Job> job) {
  Count(*job, 1);
  (job->large() ? large_ : small_).push_back(std::move(job));
}

// Until it is found, the job must not be read: another thread may still be planning it.
void WorkQueue::Remove(const Job& job) {
  for (Line* line : {&small_, &large_}) {
    const auto place = std::ranges::find(*line, &job, &std::shared_ptr<Job>::get);
    if (place == line->end()) continue;
    Count(job, -1);
    line->erase(place);
    return;
  }
}

std::list<std::shared_ptr<Job>> WorkQueue::TakeAll() {
  small_bytes_ = tied_jobs_ = 0;
  small_.splice(small_.end(), large_);
  return std::exchange(small_, {});
}

bool WorkQueue::HasWorkFor(const Device& device, int64_t least_small_bytes) const {
  if (tied_jobs_ == 0) return small_bytes_ >= least_small_bytes || !large_.empty();
  const auto runs_here = RunsOn(device);
  for (const std::shared_ptr<Job>& job : small_) {
    if (runs_here(job) && (least_small_bytes -= job->weight()) <= 0) return true;
  }
  return std::ranges::any_of(large_, runs_here);
}

int64_t WorkQueue::TakeBatch(const Device& device, int device_index, const Limits& limits,
                             std::vector<JobPiece>& batch) {
  const auto runs_here = RunsOn(device);
  const bool large = large_is_next_ ? std::ranges::any_of(large_, runs_here)
                                    : std::ranges::none_of(small_, runs_here);
  large_is_next_ = !large;
  Line& line = large ? large_ : small_;
  const int64_t most_pieces = large ? limits.large_pieces : limits.small_jobs;
  const absl::Time now = absl::Now();
  int64_t weight = 0;
  while (std::ssize(batch) < most_pieces) {
    const auto place = std::ranges::find_if(line, runs_here);
    if (place == line.end()) break;
    Job& job = **place;
    const Piece piece = job.NextPiece();
    // Job::Plan has seen to it that a piece fits by itself.
    if (!batch.empty() && weight + job.Weight(piece) > limits.bytes) break;
    weight += job.Weight(piece);
    job.HandOut(piece, device_index, now);
    batch.push_back({.job = *place, .work = {.piece = piece}});
    if (job.has_piece()) {
      line.splice(line.end(), line, place);
    } else {
      Count(job, -1);
      line.erase(place);
    }
  }
  return weight;
}

}  // namespace narrowcast::engine
