// A result depends on nothing but its request: not on the device, the threads, the batch mates,
// where the tensor is cut, or how its bytes arrive.
#include <future>
#include <list>
#include <random>

#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/engine/devices/cuda_device.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/samples.h"
#include "narrowcast/tests/support/scaled_samples.h"
#include "narrowcast/tests/support/search_samples.h"

namespace narrowcast::test {
namespace {

using namespace engine;

struct Setting {
  DeviceKind kind{};
  int pools = 1;
  int lanes = 1;
  int64_t batch_bytes = 0;
};

void PrintTo(const Setting& setting, std::ostream* out) {
  *out << (setting.kind == DeviceKind::kGpu ? "gpu_" : "cpu_") << setting.pools << "x"
       << setting.lanes << "_" << setting.batch_bytes;
}

// Most chunks are taken from `received`, if there is such a copy of the bytes.
absl::Cord Fragmented(const Bytes& bytes, const uint8_t* received, std::mt19937_64& random) {
  constexpr size_t kLeastChunk = 513;  // Cord joins smaller ones.
  const size_t spread = random() % 2 == 0 ? 9000 : 70'000;
  absl::Cord cord;
  for (size_t at = 0; at < bytes.size();) {
    const size_t size = std::min<size_t>(bytes.size() - at, kLeastChunk + random() % spread);
    const uint8_t* const source =
        received == nullptr || random() % 5 == 0 ? bytes.data() : received;
    cord.Append(
        absl::MakeCordFromExternal({reinterpret_cast<const char*>(source + at), size}, [] {}));
    at += size;
  }
  return cord;
}

// A job with its memory. Each side is in a message or in shared memory, and a message may have
// been received in shared memory.
class Trial {
 public:
  Trial(const ScaledCast& scaled, Bytes input, oracle::ScaleValues scales, const Device& device,
        std::mt19937_64& random)
      : input_(std::move(input)),
        output_(ByteSize(scaled.cast.to, scaled.grid.elements), 0),
        scales_(std::move(scales)) {
    const int64_t output_size = ByteSize(scaled.cast.to, scaled.grid.elements);
    Task task{.scaled = scaled,
              .input = TensorBytes(Fragmented(input_, nullptr, random)),
              .output = {output_.whole().data() + output_.start(), output_size},
              .scales = PointersTo(scales_)};
    const uint64_t place = input_.empty() ? 0 : random() % 3;
    if (place == 1) {
      const int64_t offset = (std::ssize(input_) + 7) / 8 * 8;
      std::ranges::copy(input_, Share(device, offset + output_size));
      if (random() % 4 != 0) task.input = {*shared_, 0, std::ssize(input_)};
      if (random() % 4 != 0) task.output = {*shared_, offset, output_size};
    } else if (place == 2) {
      const auto lead = static_cast<int64_t>(random() % 20'000);
      uint8_t* const received = Share(device, lead + std::ssize(input_) + 15) + lead;
      std::ranges::copy(input_, received);
      task.input = TensorBytes(Fragmented(input_, received, random), shared_.get());
    }
    written_ = task.output;
    task.report_error = scaled.grid.blocks > 0 && IsWideFloat(scaled.cast.from);
    job_ = std::make_shared<Job>(
        task, [this](const absl::StatusOr<JobResult>& result) { result_.set_value(result); });
  }

  const std::shared_ptr<Job>& job() const { return job_; }

  absl::StatusOr<oracle::ScaledResult> Await() {
    const absl::StatusOr<JobResult> result = result_.get_future().get();
    if (!result.ok()) return result.status();
    if (written_.shared()) written_.CopyTo(output_.whole().data() + output_.start()).IgnoreError();
    return oracle::ScaledResult{
        {output_.Take(), result->totals.counts}, scales_, result->totals.error};
  }

 private:
  // Pages of its own, since a page can be pinned only once.
  uint8_t* Share(const Device& device, int64_t size) {
    constexpr int64_t kPage = 4096;
    pages_.resize(size + 2 * kPage, 0xA5);
    uint8_t* const start = pages_.data() + -reinterpret_cast<uintptr_t>(pages_.data()) % kPage;
    shared_ = device.ShareHostMemory(start, size).value();
    return start;
  }

  Bytes input_;
  GuardedBuffer output_;
  oracle::ScaleValues scales_;
  Bytes pages_;
  std::unique_ptr<SharedMemory> shared_;
  TensorBytes written_;
  std::promise<absl::StatusOr<JobResult>> result_;
  std::shared_ptr<Job> job_;
};

class JobTest : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    const absl::StatusOr<DevicePlan> plan =
        PlanDevices(GetParam().kind, GetParam().lanes, GetParam().batch_bytes);
    if (!plan.ok()) {
      ASSERT_EQ(std::getenv("NARROWCAST_REQUIRE_GPU"), nullptr) << plan.status();
      GTEST_SKIP() << "no GPU";
    }
    Devices devices;
    while (std::ssize(devices) < GetParam().pools)
      devices.push_back(std::move(OpenDevices(*plan).value().front()));
    batcher_.emplace(std::move(devices),
                     Batcher::Options{.max_batch_bytes = GetParam().batch_bytes});
  }

  Trial& Add(const ScaledCast& scaled, const std::vector<uint64_t>& codes,
             oracle::ScaleValues scales = {}) {
    return trials_.emplace_back(scaled, oracle::Pack(scaled.cast.from, codes), std::move(scales),
                                *batcher_->devices()[0], random_);
  }

  Trial& AddCast(const Cast& cast, const std::vector<uint64_t>& codes) {
    return Add(
        {.cast = cast, .grid = {.extent = {std::ssize(codes)}, .elements = std::ssize(codes)}},
        codes);
  }

  // All at once, so that they share batches.
  void SubmitAll() {
    for (const Trial& trial : trials_) batcher_->Submit(trial.job());
  }

  void TearDown() override {
    trials_.clear();
    batcher_.reset();
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam().batch_bytes + GetParam().lanes)};
  std::optional<Batcher> batcher_;
  std::list<Trial> trials_;
};

TEST_P(JobTest, CastsAndScaledCastsMatchTheOracle) {
  const int count = GetParam().kind == DeviceKind::kGpu || Exhaustive() ? 400 : 100;
  std::vector<std::function<void()>> checks;
  for (int i = 0; i < count; ++i) {
    const uint64_t seed = random_();
    const oracle::ScaledCase problem = RandomScaledCase(seed, i % 4 == 0 ? 150'000 : 3000);
    checks.emplace_back(
        [problem, seed, &trial = Add(ToScaledCast(problem), problem.codes, ScaleStorage(problem))] {
          const oracle::ScaledResult expected = oracle::ConvertScaled(problem);
          const absl::StatusOr<oracle::ScaledResult> actual = trial.Await();
          ASSERT_THAT(actual, IsOk()) << Describe(problem);
          EXPECT_TRUE(SameScaledResult(problem, expected, *actual)) << "seed " << seed;
          EXPECT_EQ(actual->error.max_abs_error, expected.error.max_abs_error);
          EXPECT_THAT(actual->error.snr_db(), testing::DoubleNear(expected.error.snr_db(), 1e-6));
        });

    std::vector<Cast> casts = i % 2 == 0
                                  ? TunedCasts()[random_() % TunedCasts().size()]
                                  : oracle::AllCasts(kFormats[random_() % kFormats.size()].type,
                                                     kFormats[random_() % kFormats.size()].type);
    std::erase_if(casts, [](const Cast& cast) { return cast.modes.overflow == Overflow::kError; });
    const Cast cast = casts[random_() % casts.size()];
    const std::vector<uint64_t> codes =
        RandomCodes(cast.from, random_() % (i % 8 < 2 ? 100'000 : 3000), seed);
    checks.emplace_back([cast, codes, &trial = AddCast(cast, codes)] {
      EXPECT_TRUE(
          SameResult(cast, codes, oracle::Convert({cast}, codes)[0], trial.Await().value().tensor));
    });
  }
  SubmitAll();
  for (const std::function<void()>& check : checks) check();
}

TEST_P(JobTest, SearchesThatShareBatchesOrAreCutGiveWhatTheWholeDoes) {
  struct Searched {
    Request request;
    ScaleStore scales;
    Bytes output;
    std::promise<absl::StatusOr<JobResult>> done;
  };
  std::list<Searched> all;
  for (const auto& [rows, columns] : {std::pair(3, 20), {33, 128}, {70, 1092}}) {
    for (const Request& request : SearchRequests(rows, columns)) {
      Searched& own = all.emplace_back(request);
      const Conversion conversion = Describe(request).value();
      ASSERT_THAT(own.scales.Load(conversion, request.scaling), IsOk());
      own.output.resize(conversion.output_bytes());
      batcher_->Submit(std::make_shared<Job>(
          own.scales.MakeTask(request, TensorBytes(request.input.data),
                              {own.output.data(), std::ssize(own.output)}),
          [&own](const absl::StatusOr<JobResult>& result) { own.done.set_value(result); }));
    }
  }
  for (auto& [request, scales, output, done] : all) {
    const Totals totals = done.get_future().get().value().totals;
    Result result = scales.TakeResult(request, Describe(request).value(), totals, "");
    result.output.data = CopyToCord(output.data(), std::ssize(output));
    ExpectSameSearch(result, SearchWhole(request));
  }
}

TEST_P(JobTest, RoundingModesOfOnePairShareATunedLaunch) {
  const std::vector<uint64_t> codes = RandomCodes(DataType::kFloat32, 5000, 1);
  std::vector<Cast> casts;
  for (const Rounding rounding :
       {Rounding::kTowardZero, Rounding::kHalfUp, Rounding::kAddHalfFloor}) {
    casts.push_back({DataType::kFloat32, DataType::kInt8, {rounding, Overflow::kSaturate}});
  }
  const auto prefix = [&](size_t i) {
    return std::vector(codes.begin(), codes.begin() + static_cast<int>(i * 49));
  };
  for (size_t i = 0; i < 100; ++i) AddCast(casts[i % 3], prefix(i));
  SubmitAll();
  for (size_t i = 0; Trial& trial : trials_) {
    EXPECT_TRUE(SameResult(casts[i % 3], prefix(i), oracle::Convert({casts[i % 3]}, prefix(i))[0],
                           trial.Await().value().tensor));
    ++i;
  }
}

TEST_P(JobTest, TheErrorRuleNamesTheFirstElementWhicheverPieceEndsFirst) {
  std::vector<uint64_t> codes(2'000'000, 1);
  for (size_t i = 777'777; i < codes.size(); i += 1001) codes[i] = 300;
  Trial& trial = AddCast(
      {DataType::kInt32, DataType::kInt8, {Rounding::kTowardZero, Overflow::kError}}, codes);
  SubmitAll();
  EXPECT_THAT(trial.Await(), FailsWith(absl::StatusCode::kOutOfRange, "element 777777 is 300"));
}

INSTANTIATE_TEST_SUITE_P(Devices, JobTest,
                         testing::Values(Setting{DeviceKind::kCpu, 1, 1, 4 << 20},
                                         Setting{DeviceKind::kCpu, 1, 5, 64 << 10},
                                         Setting{DeviceKind::kCpu, 2, 2, 100'000},
                                         Setting{DeviceKind::kGpu, 1, 1, 4 << 20},
                                         Setting{DeviceKind::kGpu, 1, 4, 64 << 10},
                                         Setting{DeviceKind::kGpu, 2, 2, 400'000}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace narrowcast::test
