#include <bit>
#include <random>

#include "gmock/gmock.h"
#include "narrowcast/kernels/cpu/quantize.h"
#include "narrowcast/kernels/cuda/quantize.h"
#include "narrowcast/tests/support/gpu.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/samples.h"
#include "narrowcast/tests/support/scaled_samples.h"

namespace narrowcast::test {
namespace {

using enum DataType;

template <typename T>
Bytes BytesOf(const std::vector<T>& values) {
  const auto* data = reinterpret_cast<const uint8_t*>(values.data());
  return {data, data + values.size() * sizeof(T)};
}

// An offset of 4 keeps a case from the tuned kernels.
oracle::ScaledResult RunOnGpu(const oracle::ScaledCase& problem, const Bytes& packed, int offset) {
  const ScaledCast scaled = ToScaledCast(problem);
  Bytes shifted(offset);
  shifted.insert(shifted.end(), packed.begin(), packed.end());
  GuardedBuffer output(ByteSize(problem.cast.to, scaled.grid.elements), offset);
  oracle::ScaledResult result{.scales = ScaleStorage(problem)};
  oracle::ScaleValues& values = result.scales;
  const DeviceBuffer input(shifted);
  const DeviceBuffer device_output(output.whole());
  const DeviceBuffer counts{Bytes(sizeof(Counts))};
  const DeviceBuffer scale(values.scale);
  const DeviceBuffer zero_point(BytesOf(values.zero_point));
  const DeviceBuffer global(BytesOf(std::vector{values.global.value_or(0)}));
  const Scales scales{
      .scale = scale.data(),
      .zero_point = values.zero_point.empty() ? nullptr : zero_point.data<int32_t>(),
      .global_scale = values.global ? global.data<float>() : nullptr};
  const auto run = IsWideFloat(problem.cast.from) ? gpu::Quantize : gpu::Dequantize;
  EXPECT_THAT(run(scaled, input.data() + offset, device_output.data() + output.start(), scales,
                  counts.data<Counts>(), nullptr),
              IsOk());
  output.whole() = device_output.Download();
  result.tensor = {.bytes = output.Take(), .counts = counts.Download<Counts>()[0]};
  values.scale = scale.Download();
  values.zero_point = zero_point.Download<int32_t>();
  if (values.global) values.global = global.Download<float>()[0];
  return result;
}

class CudaQuantizeTest : public GpuTest, public testing::WithParamInterface<int> {};

TEST_P(CudaQuantizeTest, TunedAndGeneralKernelsMatchTheOracleOnRandomCases) {
  const uint64_t first = GetParam() * uint64_t{1000};
  for (uint64_t seed = first; seed < first + 500; ++seed) {
    const oracle::ScaledCase problem = RandomScaledCase(seed, seed % 10 < 2 ? 200000 : 10000);
    const oracle::ScaledResult expected = oracle::ConvertScaled(problem);
    const Bytes input = oracle::Pack(problem.cast.from, problem.codes);
    for (const int offset : {0, 4}) {
      ASSERT_TRUE(SameScaledResult(problem, expected, RunOnGpu(problem, input, offset)))
          << "seed " << seed << ", offset " << offset;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, CudaQuantizeTest, testing::Range(0, 8));

// The tuned kernels divide through a corrected reciprocal, and the CPU with its divider. A wrong
// last bit shows only next to a tie, so every input here is a few ulps from one.
using CudaDivisionTest = GpuTest;

TEST_F(CudaDivisionTest, QuotientsNextToTiesRoundAsTheIeeeDivisionDoes) {
  constexpr int64_t kBlocks = 1 << 19;
  constexpr int64_t kWidth = 64;
  std::mt19937 random(1);
  std::vector<float> scale(kBlocks);
  std::vector<float> input(kBlocks * kWidth);
  for (int64_t i = 0; i < std::ssize(input); ++i) {
    if (i % kWidth == 0) {
      const uint32_t mantissa =
          i % (kWidth * 8) == 0 ? 0x7FFFFF - random() % 4 : random() % (1U << 23U);
      scale[i / kWidth] =
          std::bit_cast<float>(static_cast<uint32_t>(60 + random() % 130) << 23U | mantissa);
    }
    const float tie = (static_cast<float>(random() % 256) - 127.5F) * scale[i / kWidth];
    input[i] = std::bit_cast<float>(
        static_cast<uint32_t>(std::bit_cast<uint32_t>(tie) + random() % 5 - 2));
  }
  for (const DataType to : {kInt8, kFloat8E4m3fn, kFloat4E2m1fn}) {
    const oracle::ScaledCase problem{.cast = {kFloat32, to},
                                     .shape = {kBlocks, kWidth},
                                     .block_shape = {1, -1},
                                     .given = {.scale = BytesOf(scale)}};
    Bytes wanted(ByteSize(to, std::ssize(input)));
    const auto counts =
        cpu::Quantize(ToScaledCast(problem), input.data(), wanted.data(), {.scale = scale.data()});
    const oracle::Result actual = RunOnGpu(problem, BytesOf(input), 0).tensor;
    EXPECT_TRUE(actual.bytes == wanted);
    EXPECT_THAT(counts, IsOkAndHolds(actual.counts));
  }
}

}  // namespace
}  // namespace narrowcast::test
