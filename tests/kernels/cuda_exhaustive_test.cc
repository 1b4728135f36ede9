// The long GPU tests. They run when NARROWCAST_EXHAUSTIVE is set, and want many cores and 30 GB.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>

#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cuda/convert.h"
#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/tests/support/gpu.h"
#include "narrowcast/tests/support/samples.h"

namespace narrowcast::test {
namespace {

using enum DataType;

class ExhaustiveTest : public GpuTest {
 protected:
  void SetUp() override {
    if (!Exhaustive()) GTEST_SKIP() << "set NARROWCAST_EXHAUSTIVE=1";
    GpuTest::SetUp();
  }
};

// A second oracle, quick enough for 2^32 inputs. In double, x - floor(x) is exact or, for a tiny
// negative x, rounds to 1, which is on the same side of a half.
template <typename Int>
bool MatchesDoubleArithmetic(const Cast& cast, const std::vector<uint32_t>& codes,
                             const Bytes& output, const Counts& counts) {
  constexpr double kMin = std::numeric_limits<Int>::min();
  constexpr double kMax = std::numeric_limits<Int>::max();
  Counts expected;
  for (size_t i = 0; i < codes.size(); ++i) {
    const auto x = std::bit_cast<float>(codes[i]);
    const double floor = std::floor(cast.modes.rounding == Rounding::kAddHalfFloor ? x + 0.5F : x);
    double whole = floor;
    if (cast.modes.rounding == Rounding::kTowardZero && x < 0 && floor != x) whole += 1;
    if (cast.modes.rounding == Rounding::kHalfUp && x - floor >= 0.5) whole += 1;
    if (std::isnan(x)) whole = 0;
    expected += {.overflow = whole < kMin || whole > kMax, .nan = std::isnan(x)};
    const auto wanted = static_cast<Int>(std::clamp(whole, kMin, kMax));
    if (std::memcmp(&wanted, &output[i * sizeof(Int)], sizeof(Int)) != 0) return false;
  }
  return counts == expected;
}

// One thread's share of the sweep over every 32-bit code.
class ChunkChecker {
 public:
  static constexpr int64_t kChunk = 1 << 22;
  static constexpr size_t kBytes = kChunk * 4;

  ChunkChecker() { CHECK_EQ(cudaHostRegister(from_gpu_.data(), kBytes, 0), cudaSuccess); }
  ~ChunkChecker() { cudaHostUnregister(from_gpu_.data()); }

  void Load(int64_t first) {
    std::iota(codes_.begin(), codes_.end(), static_cast<uint32_t>(first));
    CHECK_EQ(cudaMemcpyAsync(input_.data(), codes_.data(), kBytes, cudaMemcpyDefault, stream_),
             cudaSuccess);
  }

  void Check(const Cast& cast) {
    SCOPED_TRACE(testing::PrintToString(cast) + ", from code " + std::to_string(codes_[0]));
    const Counts counts = cpu::Convert(cast, codes_.data(), from_cpu_.data(), kChunk).value();
    ExpectGpuAgrees(gpu::internal::KernelFor(cast), cast, counts);
    ExpectGpuAgrees(gpu::internal::GeneralKernel(), cast, counts);
    if (cast.modes.rounding == Rounding::kHalfEven || cast.modes.rounding == Rounding::kStochastic)
      return;
    if (cast.to == kInt8) {
      EXPECT_TRUE(MatchesDoubleArithmetic<int8_t>(cast, codes_, from_cpu_, counts));
    } else if (cast.to == kInt32) {
      EXPECT_TRUE(MatchesDoubleArithmetic<int32_t>(cast, codes_, from_cpu_, counts));
    }
  }

 private:
  void ExpectGpuAgrees(const gpu::internal::CastKernel& kernel, const Cast& cast,
                       const Counts& expected) {
    const size_t size = ByteSize(cast.to, kChunk);
    Counts counts;
    cudaMemsetAsync(output_.data(), 0xA5, size, stream_);
    cudaMemsetAsync(counts_.data(), 0, sizeof(Counts), stream_);
    LaunchTensor(kernel, cast, input_.data(), output_.data(), kChunk, counts_.data<Counts>(),
                 stream_);
    cudaMemcpyAsync(from_gpu_.data(), output_.data(), size, cudaMemcpyDefault, stream_);
    cudaMemcpyAsync(&counts, counts_.data(), sizeof(Counts), cudaMemcpyDefault, stream_);
    ASSERT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
    ASSERT_EQ(cudaGetLastError(), cudaSuccess);
    EXPECT_EQ(std::memcmp(from_gpu_.data(), from_cpu_.data(), size), 0);
    EXPECT_EQ(counts, expected);
  }

  cudaStream_t stream_ = cudaStreamPerThread;
  std::vector<uint32_t> codes_ = std::vector<uint32_t>(kChunk);
  Bytes from_cpu_ = Bytes(kBytes);
  Bytes from_gpu_ = Bytes(kBytes);
  DeviceBuffer input_{kBytes};
  DeviceBuffer output_{kBytes};
  DeviceBuffer counts_{sizeof(Counts)};
};

TEST_F(ExhaustiveTest, EveryThirtyTwoBitInputAgreesOnEveryPath) {
  std::vector<Cast> casts;
  for (const std::vector<Cast>& pair : TunedCasts()) {
    std::ranges::copy_if(pair, std::back_inserter(casts), [](const Cast& cast) {
      return oracle::Bits(cast.from) == 32 && cast.modes.overflow != Overflow::kError;
    });
  }
  ASSERT_EQ(casts.size(), 29);
  std::atomic<int64_t> next = 0;
  std::vector<std::jthread> threads(std::thread::hardware_concurrency());
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      ChunkChecker checker;
      for (int64_t first = 0;
           (first = next.fetch_add(ChunkChecker::kChunk)) < int64_t{1} << 32 && !HasFailure();) {
        checker.Load(first);
        for (const Cast& cast : casts) checker.Check(cast);
      }
    });
  }
}

TEST_F(ExhaustiveTest, ConvertsAndCountsMoreThanTwoToTheThirtyTwoElements) {
  constexpr int64_t kPeriod = 1000003;  // A prime, so that an index that wraps lands elsewhere.
  constexpr int64_t kRepeats = 4400;
  std::vector<uint64_t> codes = RandomCodes(kFloat32, kPeriod, 1);
  for (int64_t i = 0; i < kPeriod; ++i) {
    if (i % 100 != 0) codes[i] = std::bit_cast<uint32_t>(codes[i] % 2 == 0 ? 1e9F : -1e9F);
  }
  const DeviceBuffer period(oracle::Pack(kFloat32, codes));
  const DeviceBuffer input(kPeriod * kRepeats * 4);
  const DeviceBuffer output(kPeriod * kRepeats);
  for (int64_t i = 0; i < kRepeats; ++i) {
    cudaMemcpy(input.data() + i * kPeriod * 4, period.data(), kPeriod * 4, cudaMemcpyDefault);
  }
  for (const Rounding rounding : {Rounding::kHalfUp, Rounding::kHalfOdd}) {  // Tuned, then general.
    const Cast cast{kFloat32, kInt8, {rounding, Overflow::kSaturate}};
    const oracle::Result expected = oracle::Convert({cast}, codes)[0];
    const DeviceBuffer counts{Bytes(sizeof(Counts))};
    cudaMemset(output.data(), 0xA5, kPeriod * kRepeats);
    ASSERT_TRUE(
        gpu::Convert(cast, input.data(), output.data(), kPeriod * kRepeats, counts.data<Counts>())
            .ok());
    Bytes actual(kPeriod);
    for (int64_t i = 0; i < kRepeats; ++i) {
      ASSERT_EQ(cudaMemcpy(actual.data(), output.data() + i * kPeriod, kPeriod, cudaMemcpyDefault),
                cudaSuccess);
      ASSERT_TRUE(actual == expected.bytes) << "repeat " << i;
    }
    const Counts total = counts.Download<Counts>()[0];
    EXPECT_EQ(total, (Counts{expected.counts.overflow * kRepeats, expected.counts.nan * kRepeats}));
    EXPECT_GT(total.overflow, uint64_t{1} << 32);
  }
}

}  // namespace
}  // namespace narrowcast::test
