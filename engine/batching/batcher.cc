#include "narrowcast/engine/batching/batcher.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {

namespace {

// Up to here, a batch takes a GPU about as long as an empty one.
constexpr int64_t kBriefBatchBytes = Batcher::kMinBatchBytes;

}  // namespace

Batcher::Batcher(Devices devices, Options options)
    : devices_(std::move(devices)), options_(std::move(options)), pools_(devices_.size()) {
  CHECK(!devices_.empty() && devices_.size() <= 64);
  CHECK_GE(options_.max_batch_bytes, kMinBatchBytes);
  for (int device = 0; device < std::ssize(devices_); ++device) {
    for (const std::unique_ptr<Lane>& lane : devices_[device]->lanes()) {
      slots_.push_back({.lane = lane.get(), .device = device});
    }
  }
  for (Slot& slot : slots_) pools_[slot.device].free.push_back(&slot);
  while (threads_.size() < slots_.size()) threads_.emplace_back(&Batcher::Work, this);
  threads_.emplace_back(&Batcher::Watch, this);
}

Batcher::~Batcher() {
  const absl::Status stopped = absl::UnavailableError("the server is shutting down");
  absl::ReleasableMutexLock lock(mutex_);
  closed_.Update(stopped);
  const auto queued = queue_.TakeAll();
  work_ready_.SignalAll();
  lock.Release();
  stopping_.Notify();
  for (const std::shared_ptr<Job>& job : queued) job->Fail(stopped);
  for (std::thread& thread : threads_) thread.join();
}

void Batcher::Submit(std::shared_ptr<Job> job) {
  job->Plan(options_.max_batch_bytes, *devices_.front());
  Enqueue({&job, 1}, false);
}

void Batcher::SubmitAndHelp(std::vector<std::shared_ptr<Job>> jobs) {
  for (const std::shared_ptr<Job>& job : jobs)
    job->Plan(options_.max_batch_bytes, *devices_.front());
  Enqueue(jobs, true);
}

void Batcher::Enqueue(std::span<std::shared_ptr<Job>> jobs, bool help) {
  std::vector<JobPiece> batch;
  if (help) batch.reserve(jobs.size());
  absl::ReleasableMutexLock lock(mutex_);
  const absl::Status closed = closed_;
  for (std::shared_ptr<Job>& job : jobs) {
    if (closed.ok() && !job->finished() && job->has_piece()) queue_.Push(std::move(job));
  }
  Slot* const slot = help ? TryLease(batch, Runner::kHelper) : nullptr;
  WakeWorkerIfNeeded();
  lock.Release();
  if (slot != nullptr) RunBatch(*slot, batch);
  for (const std::shared_ptr<Job>& job : jobs) {
    if (job == nullptr || job->finished()) continue;
    closed.ok() ? job->FinishEmpty(0) : job->Fail(closed);
  }
}

void Batcher::Cancel(const std::shared_ptr<Job>& job, const absl::Status& status) {
  job->Fail(status);
  const absl::MutexLock lock(mutex_);
  queue_.Remove(*job);
}

Batcher::Load Batcher::load() const {
  const absl::MutexLock lock(mutex_);
  Load load{.queued_jobs = queue_.size()};
  for (const Pool& pool : pools_) load.busy_lanes.push_back(pool.busy);
  return load;
}

std::optional<int> Batcher::LeastLoadedDeviceWithWork(Runner runner) const {
  std::optional<int> best;
  for (int device = 0; device < std::ssize(pools_); ++device) {
    const Pool& pool = pools_[device];
    if (pool.free.empty() || (best && pools_[*best].busy <= pool.busy)) continue;
    const bool waits = pool.brief > 0 && runner == Runner::kWorker;
    if (queue_.HasWorkFor(*devices_[device], waits ? kBriefBatchBytes : 1)) best = device;
  }
  return best;
}

absl::Time Batcher::NextBatchAt(Runner runner) const {
  const std::optional<int> device = LeastLoadedDeviceWithWork(runner);
  if (!device) return absl::InfiniteFuture();
  if (busy_lanes_ == 0 || options_.max_batch_delay == absl::ZeroDuration() ||
      queue_.HasWorkFor(*devices_[*device], options_.max_batch_bytes)) {
    return absl::InfinitePast();
  }
  return queue_.oldest_small_job() + options_.max_batch_delay;
}

Batcher::Slot* Batcher::TryLease(std::vector<JobPiece>& batch, Runner runner) {
  const std::optional<int> device = LeastLoadedDeviceWithWork(runner);
  if (!device || NextBatchAt(runner) > absl::Now()) return nullptr;
  Pool& pool = pools_[*device];
  Slot* const slot = pool.free.back();
  pool.free.pop_back();
  ++pool.busy;
  ++busy_lanes_;
  // A large piece is better off on a lane of its own, while there is one.
  const bool lanes_left = busy_lanes_ < std::ssize(slots_);
  slot->bytes = queue_.TakeBatch(*devices_[*device], *device,
                                 {.bytes = options_.max_batch_bytes,
                                  .small_jobs = options_.max_batch_jobs,
                                  .large_pieces = lanes_left ? 1 : options_.max_batch_jobs},
                                 batch);
  if (slot->bytes < kBriefBatchBytes) ++pool.brief;
  slot->batch = &batch;
  slot->ticks = 0;
  return slot;
}

// One at a time: each worker that finds work wakes the next.
void Batcher::WakeWorkerIfNeeded() {
  if (worker_waking_ || sleeping_workers_ == 0 || NextBatchAt(Runner::kWorker) >= worker_alarm_)
    return;
  worker_waking_ = true;
  work_ready_.Signal();
}

void Batcher::Work() {
  std::vector<JobPiece> batch;
  mutex_.lock();
  while (closed_.ok()) {
    if (Slot* const slot = TryLease(batch, Runner::kWorker)) {
      WakeWorkerIfNeeded();
      mutex_.unlock();
      RunBatch(*slot, batch);
      mutex_.lock();
      continue;
    }
    const absl::Time due = NextBatchAt(Runner::kWorker);
    const bool sets_alarm = due < worker_alarm_;
    if (sets_alarm) worker_alarm_ = due;
    ++sleeping_workers_;
    work_ready_.WaitWithDeadline(&mutex_, sets_alarm ? due : absl::InfiniteFuture());
    --sleeping_workers_;
    worker_waking_ = false;
    if (sets_alarm) worker_alarm_ = absl::InfiniteFuture();
  }
  mutex_.unlock();
}

void Batcher::RunBatch(Slot& slot, std::vector<JobPiece>& batch) {
  if (const absl::Status status = Convert(slot, batch); !status.ok()) Fault(slot.device, status);
  {
    // Before the jobs' callbacks, which write to sockets and take longer than a small batch.
    const absl::MutexLock lock(mutex_);
    slot.batch = nullptr;
    Pool& pool = pools_[slot.device];
    pool.free.push_back(&slot);
    --pool.busy;
    if (slot.bytes < kBriefBatchBytes) --pool.brief;
    --busy_lanes_;
    WakeWorkerIfNeeded();
  }
  options_.around_callbacks([&] {
    for (JobPiece& piece : batch) {
      if (piece.job->Retire(piece.work.piece)) Enqueue({&piece.job, 1}, false);
    }
    batch.clear();
  });
}

absl::Status Batcher::Convert(const Slot& slot, std::vector<JobPiece>& batch) const {
  const absl::Time start = absl::Now();
  absl::InlinedVector<Task*, 16> tasks;
  absl::InlinedVector<const JobPiece*, 16> converted;
  for (JobPiece& piece : batch) {
    if (piece.job->finished()) continue;
    Cutter& cutter = piece.job->cutter();
    if (cutter.measuring()) {
      ABSL_RETURN_IF_ERROR(cutter.Measure(piece.work.piece));
      continue;
    }
    ABSL_RETURN_IF_ERROR(cutter.Prepare(piece.work));
    tasks.push_back(&piece.work.task);
    converted.push_back(&piece);
  }
  ABSL_ASSIGN_OR_RETURN(const LaneReport report,
                        tasks.empty() ? LaneReport{} : slot.lane->Run(tasks));
  for (const JobPiece* piece : converted) {
    ABSL_RETURN_IF_ERROR(piece->job->cutter().Join(piece->work));
  }
  if (options_.on_batch) {
    options_.on_batch({.device = slot.device,
                       .pieces = std::ssize(batch),
                       .bytes = slot.bytes,
                       .launches = report.launches,
                       .staging = report.staging,
                       .total = absl::Now() - start});
  }
  return absl::OkStatus();
}

// Counts ticks and not time, so that a paused process or a clock that jumps is no hang.
void Batcher::Watch() {
  constexpr int kTicksPerTimeout = 10;
  while (!stopping_.WaitForNotificationWithTimeout(options_.launch_timeout / kTicksPerTimeout)) {
    absl::ReleasableMutexLock lock(mutex_);
    std::optional<int> hung;
    for (Slot& slot : slots_) {
      if (slot.batch != nullptr && ++slot.ticks > kTicksPerTimeout) hung = slot.device;
    }
    lock.Release();
    if (!hung) continue;
    return Fault(*hung,
                 absl::InternalError(absl::StrCat("a batch has hung for ",
                                                  absl::FormatDuration(options_.launch_timeout))));
  }
}

void Batcher::Fault(int device, const absl::Status& cause) {
  absl::ReleasableMutexLock lock(mutex_);
  const bool first = closed_.ok();
  closed_.Update(absl::UnavailableError(
      absl::StrCat(devices_[device]->info().name, " is lost: ", cause.message())));
  const absl::Status status = closed_;
  std::list<std::shared_ptr<Job>> pending = queue_.TakeAll();
  for (const Slot& slot : slots_) {
    if (slot.batch == nullptr) continue;
    for (const JobPiece& piece : *slot.batch) pending.push_back(piece.job);
  }
  lock.Release();
  if (first && options_.on_fault) options_.on_fault(status);
  for (const std::shared_ptr<Job>& job : pending) job->Fail(status);
}

}  // namespace narrowcast::engine
