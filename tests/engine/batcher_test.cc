// The batcher's rules, on devices whose every batch waits to be let go.
#include "narrowcast/engine/batching/batcher.h"

#include <future>
#include <numeric>
#include <semaphore>

#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/tests/support/fake_device.h"
#include "narrowcast/tests/support/matchers.h"

namespace narrowcast::test {
namespace {

using namespace engine;
using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;

constexpr int64_t kSmall = 100;
constexpr int64_t kMedium = 20'000;
constexpr int64_t kBatchBytes = 1 << 20;
constexpr int64_t kLarge = 10 * kBatchBytes / 5;  // Ten batches of float32 to int8.

struct Submitted {
  std::shared_ptr<Job> job;
  std::shared_future<absl::StatusOr<JobResult>> result;
  std::weak_ptr<void> memory;

  bool ended() const {
    return result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
};

class BatcherTest : public testing::Test {
 protected:
  struct Batch {
    int device = 0;
    std::vector<int64_t> sizes;
  };

  void Start(int devices, int lanes, Batcher::Options options = {}) {
    Devices fakes;
    for (int device = 0; device < devices; ++device) {
      fakes.push_back(MakeFakeDevice({.name = "fake:" + std::to_string(device)}, lanes,
                                     [this, device](auto tasks) { return Hold(device, tasks); }));
    }
    options.max_batch_bytes = kBatchBytes;
    options.on_fault = [this](const absl::Status& /*status*/) { ++faults_; };
    batcher_.emplace(std::move(fakes), std::move(options));
  }

  void TearDown() override {
    LetGo(1000);
    batcher_.reset();
  }

  static Submitted Make(int64_t elements, const SharedMemory* shared = nullptr) {
    const auto memory = std::make_shared<std::vector<uint8_t>>(5 * elements);
    std::promise<absl::StatusOr<JobResult>> promise;
    Submitted submitted{.result = promise.get_future(), .memory = memory};
    Task task{.scaled = {.cast = {DataType::kFloat32,
                                  DataType::kInt8,
                                  {Rounding::kTowardZero, Overflow::kSaturate}},
                         .grid = {.extent = {elements}, .elements = elements}},
              .input = {memory->data(), 4 * elements},
              .output = {memory->data() + 4 * elements, elements}};
    if (shared != nullptr) task.input = {*shared, 0, 4 * elements};
    submitted.job = std::make_shared<Job>(
        task, [memory, promise = std::move(promise)](
                  const absl::StatusOr<JobResult>& result) mutable { promise.set_value(result); });
    return submitted;
  }

  Submitted Submit(int64_t elements, const SharedMemory* shared = nullptr) {
    Submitted submitted = Make(elements, shared);
    batcher_->Submit(submitted.job);
    return submitted;
  }

  // Waits for the next batch to reach a lane.
  Batch NextBatch() {
    arrived_.acquire();
    const absl::MutexLock lock(mutex_);
    return batches_[seen_++];
  }

  void LetGo(int batches = 1) { gate_.release(batches); }

  std::optional<Batcher> batcher_;
  absl::Status lane_status_;
  std::atomic<int> faults_ = 0;

 private:
  absl::Status Hold(int device, std::span<Task* const> tasks) {
    {
      const absl::MutexLock lock(mutex_);
      batches_.push_back({device});
      for (const Task* task : tasks) batches_.back().sizes.push_back(task->scaled.grid.elements);
    }
    arrived_.release();
    gate_.acquire();
    return lane_status_;
  }

  absl::Mutex mutex_;
  std::vector<Batch> batches_;
  size_t seen_ = 0;
  std::counting_semaphore<> arrived_{0};
  std::counting_semaphore<> gate_{0};
};

TEST_F(BatcherTest, AnIdleBatcherStartsAtOnceWhateverTheDelay) {
  Start(1, 2, {.max_batch_delay = absl::Hours(1)});
  Submit(kSmall);
  EXPECT_THAT(NextBatch().sizes, ElementsAre(kSmall));
}

TEST_F(BatcherTest, WaitingJobsOfDifferentSizesShareABatchInOrder) {
  Start(1, 1);
  Submit(1);
  NextBatch();
  for (const int64_t size : {30, 10, 20}) Submit(size);
  LetGo();
  EXPECT_THAT(NextBatch().sizes, ElementsAre(30, 10, 20));
}

TEST_F(BatcherTest, TinyJobsWaitForATinyBatchUntilTheyAreWorthALane) {
  Start(1, 2);
  Submit(1);
  NextBatch();
  Submit(2);
  absl::SleepFor(absl::Milliseconds(20));
  Submit(kMedium);
  EXPECT_THAT(NextBatch().sizes, ElementsAre(2, kMedium));
}

TEST_F(BatcherTest, AHelperRunsItsOwnJobsAtOnceAsOneBatch) {
  Start(1, 2);
  Submit(1);
  NextBatch();
  Submitted empty = Make(0);
  Submitted cancelled = Make(7);
  batcher_->Cancel(cancelled.job, absl::CancelledError());
  const std::jthread helper(
      [&] { batcher_->SubmitAndHelp({Make(2).job, empty.job, cancelled.job, Make(3).job}); });
  EXPECT_THAT(NextBatch().sizes, ElementsAre(2, 3));
  LetGo(2);
  EXPECT_THAT(empty.result.get(), IsOk());
}

TEST_F(BatcherTest, TheDelayGathersJobsOnlyUntilTheRunningBatchEnds) {
  Start(1, 2, {.max_batch_delay = absl::Hours(1)});
  Submit(kMedium);
  NextBatch();
  Submit(2);
  absl::SleepFor(absl::Milliseconds(20));
  Submit(3);
  LetGo();
  EXPECT_THAT(NextBatch().sizes, ElementsAre(2, 3));
}

TEST_F(BatcherTest, TheDelayRunsOutWhileAnotherBatchIsStillRunning) {
  Start(1, 2, {.max_batch_delay = absl::Milliseconds(5)});
  Submit(kMedium);
  NextBatch();
  Submit(2);
  EXPECT_THAT(NextBatch().sizes, ElementsAre(2));
}

TEST_F(BatcherTest, NoBatchIsOverTheLimitAndEveryElementRunsOnce) {
  Start(1, 1);
  Submit(kLarge);
  for (int i = 0; i < 50; ++i) Submit(kMedium);
  LetGo(1000);
  int64_t left = kLarge + 50 * kMedium;
  while (left > 0) {
    const std::vector<int64_t> sizes = NextBatch().sizes;
    const int64_t elements = std::reduce(sizes.begin(), sizes.end());
    EXPECT_LE(5 * elements + kTaskOverheadBytes * std::ssize(sizes), kBatchBytes);
    left -= elements;
  }
  EXPECT_EQ(left, 0);
}

TEST_F(BatcherTest, ASmallJobWaitsForOnlyOnePieceOfLargeOnes) {
  Start(1, 1);
  const Submitted large = Submit(kLarge);
  Submit(kLarge);
  NextBatch();
  const Submitted small = Submit(kSmall);
  LetGo(2);
  EXPECT_THAT(NextBatch().sizes, ElementsAre(kSmall));
  EXPECT_THAT(small.result.get(), IsOk());
  EXPECT_FALSE(large.ended());
}

TEST_F(BatcherTest, SmallJobsDoNotStarveALargeOne) {
  Start(1, 1);
  Submit(kSmall);
  NextBatch();
  Submit(kSmall);
  Submit(kLarge);
  LetGo();
  EXPECT_THAT(NextBatch().sizes, Each(testing::Gt(kSmall)));
}

TEST_F(BatcherTest, ACancelledJobLeavesTheQueueAtOnceAndNeverRuns) {
  Start(1, 1);
  Submit(1);
  NextBatch();
  Submitted cancelled = Submit(2);
  Submit(3);
  batcher_->Cancel(std::exchange(cancelled.job, nullptr), absl::CancelledError("gone"));
  EXPECT_THAT(cancelled.result.get(), FailsWith(StatusCode::kCancelled, "gone"));
  EXPECT_TRUE(cancelled.memory.expired());
  EXPECT_EQ(batcher_->load().queued_jobs, 1);
  LetGo();
  EXPECT_THAT(NextBatch().sizes, ElementsAre(3));
}

TEST_F(BatcherTest, ACancelledJobKeepsItsMemoryWhileTheDeviceHasIt) {
  Start(1, 1);
  Submitted cancelled = Submit(kLarge);
  NextBatch();
  batcher_->Cancel(std::exchange(cancelled.job, nullptr), absl::CancelledError());
  EXPECT_TRUE(cancelled.ended());
  EXPECT_FALSE(cancelled.memory.expired());
  Submit(kSmall);
  LetGo();
  EXPECT_THAT(NextBatch().sizes, ElementsAre(kSmall));
  EXPECT_TRUE(cancelled.memory.expired());
}

TEST_F(BatcherTest, ADeviceErrorFailsRunningQueuedAndLaterJobs) {
  lane_status_ = absl::InternalError("on fire");
  Start(1, 1);
  const Submitted running = Submit(1);
  NextBatch();
  const Submitted queued = Submit(2);
  LetGo();
  const auto lost = FailsWith(StatusCode::kUnavailable, "fake:0 is lost: on fire");
  EXPECT_THAT(running.result.get(), lost);
  EXPECT_THAT(queued.result.get(), lost);
  EXPECT_THAT(Submit(3).result.get(), lost);
  EXPECT_THAT(Submit(0).result.get(), lost);
  EXPECT_EQ(faults_, 1);
}

TEST_F(BatcherTest, AHungBatchFailsItsJobsButKeepsTheirMemory) {
  Start(1, 1, {.launch_timeout = absl::Milliseconds(50)});
  Submitted hung = Submit(1);
  hung.job.reset();
  EXPECT_THAT(hung.result.get(), FailsWith(StatusCode::kUnavailable, "hung"));
  EXPECT_FALSE(hung.memory.expired());
  EXPECT_EQ(faults_, 1);
}

TEST_F(BatcherTest, WorkGoesToTheLeastLoadedDevice) {
  Start(3, 2);
  std::vector<int> devices;
  for (int i = 0; i < 6; ++i) {
    Submit(kMedium);
    devices.push_back(NextBatch().device);
  }
  EXPECT_THAT(devices, ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(batcher_->load().busy_lanes, Each(2));
}

TEST_F(BatcherTest, ALargeJobSpreadsOverEveryDevice) {
  Start(2, 1);
  const Submitted large = Submit(kLarge);
  EXPECT_NE(NextBatch().device, NextBatch().device);
  LetGo(1000);
  EXPECT_EQ(large.result.get()->devices, 0b11);
}

TEST_F(BatcherTest, AJobInOneDevicesMemoryWaitsForThatDeviceAndHoldsUpNoOther) {
  Start(2, 1);
  std::vector<uint8_t> bytes(4 * kSmall);
  const SharedMemory memory({.host = bytes.data(), .home = batcher_->devices()[1].get()});
  Submit(1, &memory);
  EXPECT_EQ(NextBatch().device, 1);
  const Submitted second = Submit(2, &memory);
  Submit(3);
  EXPECT_THAT(NextBatch().sizes, ElementsAre(3));
  LetGo(3);
  EXPECT_EQ(second.result.get()->devices, 0b10);
}

TEST(BatcherWorkTest, APairWithNoVectorKernelIsCutByItsWorkAndNotItsBytes) {
  std::atomic<int> batches = 0;
  Devices devices;
  devices.push_back(MakeCpuDevice(1));
  Batcher batcher(std::move(devices),
                  {.max_batch_bytes = kBatchBytes,
                   .on_batch = [&](const BatchStats& /*batch*/) { ++batches; }});
  constexpr int64_t kElements = 1 << 20;  // Half a batch of bytes.
  std::vector<uint8_t> memory(kElements / 2);
  std::promise<absl::StatusOr<JobResult>> result;
  batcher.Submit(std::make_shared<Job>(
      Task{.scaled =
               {.cast = {DataType::kInt2, DataType::kUint2, {Rounding::kFloor, Overflow::kWrap}},
                .grid = {.extent = {kElements}, .elements = kElements}},
           .input = {memory.data(), kElements / 4},
           .output = {memory.data() + kElements / 4, kElements / 4}},
      [&](const absl::StatusOr<JobResult>& done) { result.set_value(done); }));
  EXPECT_THAT(result.get_future().get(), IsOk());
  EXPECT_GT(batches, 10);
}

TEST(OpenDevicesTest, AGpuThatCannotBeUsedIsAnErrorThatNamesTheWayOut) {
  EXPECT_THAT(OpenDevices({.gpus = 1, .lanes = 1, .max_batch_bytes = int64_t{1} << 50}),
              FailsWith(StatusCode::kFailedPrecondition, "or the device cpu"));
}

}  // namespace
}  // namespace narrowcast::test
