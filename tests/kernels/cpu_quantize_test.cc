#include <bit>
#include <cmath>

#include "gmock/gmock.h"
#include "narrowcast/kernels/cpu/quantize.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/samples.h"
#include "narrowcast/tests/support/scaled_samples.h"
#include "narrowcast/tests/support/search_samples.h"
#include "narrowcast/tests/support/simd.h"

namespace narrowcast::test {
namespace {

using enum DataType;
using enum ScaleRule;
using testing::Each;

absl::StatusOr<oracle::ScaledResult> RunOnCpu(const oracle::ScaledCase& problem) {
  const ScaledCast scaled = ToScaledCast(problem);
  const bool quantize = IsWideFloat(problem.cast.from);
  const Bytes input = oracle::Pack(problem.cast.from, problem.codes);
  GuardedBuffer buffer(ByteSize(problem.cast.to, scaled.grid.elements), 1);
  uint8_t* output = &buffer.whole()[buffer.start()];
  oracle::ScaledResult result{.scales = ScaleStorage(problem)};
  const Scales scales = PointersTo(result.scales);
  const auto counts =
      (quantize ? cpu::Quantize : cpu::Dequantize)(scaled, input.data(), output, scales);
  if (!counts.ok()) return counts.status();
  if (quantize) result.error = cpu::MeasureError(scaled, input.data(), output, scales).value();
  result.tensor = {.bytes = buffer.Take(), .counts = *counts};
  return result;
}

using SimdQuantizeTest = SimdTest;

TEST_P(SimdQuantizeTest, SearchesAsTheWidestVectorsDo) {
  std::vector<engine::Request> requests = SearchRequests(21, 292);
  requests.push_back(WholeRowRequest(21, 292));
  for (const engine::Request& request : requests) {
    const engine::Result own = SearchWhole(request);
    hwy::SetSupportedTargetsForTest(0);
    ExpectSameSearch(own, SearchWhole(request));
    hwy::SetSupportedTargetsForTest(GetParam());
  }
}

TEST_P(SimdQuantizeTest, MatchesTheOracleOnRandomCases) {
  const uint64_t first = std::countr_zero(static_cast<uint64_t>(GetParam())) * 100000;
  for (uint64_t seed = first; seed < first + (Exhaustive() ? 10000 : 600); ++seed) {
    const oracle::ScaledCase problem = RandomScaledCase(seed, seed % 20 < 2 ? 70000 : 3000);
    const oracle::ScaledResult expected = oracle::ConvertScaled(problem);
    const auto actual = RunOnCpu(problem);
    ASSERT_THAT(actual, IsOk()) << Describe(problem);
    ASSERT_TRUE(SameScaledResult(problem, expected, *actual)) << "seed " << seed;
    if (!IsWideFloat(problem.cast.from)) continue;
    ASSERT_EQ(actual->error.max_abs_error, expected.error.max_abs_error) << "seed " << seed;
    ASSERT_THAT(actual->error.snr_db(), testing::DoubleNear(expected.error.snr_db(), 1e-6))
        << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Target, SimdQuantizeTest, SimdTest::Targets(), SimdTest::NameOf);

oracle::ScaledCase Quantizing(const std::vector<float>& values, DataType to, ScaleRule rule) {
  oracle::ScaledCase problem{.cast = {kFloat32, to}, .shape = {std::ssize(values)}, .rule = rule};
  if (IsMx(rule)) problem.scale_type = kFloat8E8m0fnu;
  for (const float value : values) problem.codes.push_back(std::bit_cast<uint32_t>(value));
  return problem;
}

oracle::ScaledCase WithScale(float value, DataType to, float scale) {
  oracle::ScaledCase problem = Quantizing(std::vector(32, value), to, kGiven);
  problem.given.scale = oracle::Pack(kFloat32, {std::bit_cast<uint32_t>(scale)});
  return problem;
}

TEST(KnownScaledTrapsTest, TheLowestIntegerIsUsed) {
  EXPECT_THAT(RunOnCpu(WithScale(-128, kInt8, 1))->tensor.bytes, Each(0x80));
}

TEST(KnownScaledTrapsTest, DividesAndDoesNotMultiplyByAReciprocal) {
  EXPECT_THAT(RunOnCpu(WithScale(45.5, kInt8, 7))->tensor.bytes, Each(6));
}

TEST(KnownScaledTrapsTest, TilesOfZerosGiveNoNan) {
  oracle::ScaledCase problem =
      Quantizing(std::vector<float>(size_t{256} * 256), kFloat8E4m3fn, kAbsmax);
  problem.codes[0] = std::bit_cast<uint32_t>(1.0F);
  problem.shape = {256, 256};
  problem.block_shape = {128, 128};
  const oracle::ScaledResult result = RunOnCpu(problem).value();
  Bytes wanted(problem.codes.size());
  wanted[0] = 0x7E;
  EXPECT_TRUE(result.tensor.bytes == wanted);
  const auto one = std::bit_cast<uint32_t>(1.0F);
  EXPECT_EQ(result.scales.scale,
            oracle::Pack(kFloat32, {std::bit_cast<uint32_t>(1.0F / 448), one, one, one}));
}

TEST(KnownScaledTrapsTest, ScaleByteZeroIsNotZero) {
  const oracle::ScaledCase problem{.cast = {kFloat8E4m3fn, kFloat32},
                                   .shape = {1},
                                   .scale_type = kFloat8E8m0fnu,
                                   .codes = {0x38},
                                   .given = {.scale = {0}}};
  EXPECT_EQ(RunOnCpu(problem)->tensor.bytes,
            oracle::Pack(kFloat32, {std::bit_cast<uint32_t>(0x1p-127F)}));
}

TEST(KnownScaledTrapsTest, MxRulesPickTheirExponents) {
  const auto bytes = [](DataType to, float amax) {
    Bytes scales;
    for (const ScaleRule rule : {kMxFloor, kMxRceil, kMxEven}) {
      scales.push_back(RunOnCpu(Quantizing({0, -amax}, to, rule))->scales.scale[0]);
    }
    return scales;
  };
  EXPECT_EQ(bytes(kFloat4E2m1fn, 5), (Bytes{127, 127, 127}));
  EXPECT_EQ(bytes(kFloat4E2m1fn, 6.5), (Bytes{127, 128, 127}));
  EXPECT_EQ(bytes(kFloat4E2m1fn, 7), (Bytes{127, 128, 128}));
  EXPECT_EQ(bytes(kFloat4E2m1fn, 7.9999995F), (Bytes{127, 128, 128}));
  EXPECT_EQ(bytes(kFloat8E4m3fn, 460), (Bytes{127, 128, 127}));
  EXPECT_EQ(bytes(kFloat8E4m3fn, 496), (Bytes{127, 128, 128}));
  EXPECT_EQ(bytes(kFloat8E4m3fn, 0), (Bytes{0, 0, 0}));
  EXPECT_EQ(bytes(kFloat8E4m3fn, NAN), (Bytes{255, 255, 255}));
}

TEST(ScaledErrorsTest, RefusesScalesThatAreNotPositiveAndFinite) {
  for (const float scale : {0.0F, -0.0F, -1.0F, INFINITY, NAN}) {
    EXPECT_THAT(RunOnCpu(WithScale(1, kInt8, scale)),
                FailsWith(kInvalid, "must be positive and finite"));
  }
}

TEST(ScaledErrorsTest, RefusesAMissingPointer) {
  const ScaledCast scaled{
      .cast = {kFloat32, kUint8}, .grid = *MakeBlockGrid({1}, {}), .rule = kMinmax};
  float value = 1;
  EXPECT_THAT(cpu::Quantize(scaled, &value, nullptr, {.scale = &value}),
              FailsWith(kInvalid, "minmax needs a zero_point"));
}

TEST(ScaledErrorsTest, TheErrorRuleNamesTheFirstElementAtFault) {
  oracle::ScaledCase problem = WithScale(1, kInt4, 0.5);
  problem.cast.modes.overflow = Overflow::kError;
  EXPECT_THAT(RunOnCpu(problem), IsOk());
  problem.codes[20] = problem.codes[9] = std::bit_cast<uint32_t>(3.75F);
  EXPECT_THAT(RunOnCpu(problem), FailsWith(absl::StatusCode::kOutOfRange, "element 9 is 3.75"));
}

}  // namespace
}  // namespace narrowcast::test
