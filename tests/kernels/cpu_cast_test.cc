#include <bit>
#include <cfenv>
#include <cmath>

#include "gmock/gmock.h"
#include "narrowcast/kernels/checks/resolve.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/rules/random_words.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/samples.h"
#include "narrowcast/tests/support/simd.h"

namespace narrowcast::test {
namespace {

using enum DataType;

oracle::Result RunKernel(cpu::internal::CastKernel kernel, const Cast& cast, const Bytes& input,
                         int64_t count, int offset) {
  Bytes shifted(offset);
  shifted.insert(shifted.end(), input.begin(), input.end());
  GuardedBuffer output(ByteSize(cast.to, count), offset);
  const Counts counts =
      kernel(cast, shifted.data() + offset, &output.whole()[output.start()], count);
  return {.bytes = output.Take(), .counts = counts};
}

oracle::Result General(const Cast& cast, const Bytes& input, int64_t count, int offset) {
  return RunKernel(cpu::internal::ConvertGeneral, cast, input, count, offset);
}

oracle::Result Tuned(const Cast& cast, const Bytes& input, int64_t count, int offset) {
  EXPECT_NE(cpu::internal::KernelFor(cast), cpu::internal::ConvertGeneral);
  return RunKernel(cpu::internal::KernelFor(cast), cast, input, count, offset);
}

class GeneralCastTest : public testing::TestWithParam<DataType> {};

TEST_P(GeneralCastTest, MatchesTheOracleForEveryTargetModeAndRule) {
  for (const DataType to : oracle::AllTypes()) {
    ExpectMatchesOracle(oracle::AllCasts(GetParam(), to), TestCodes(GetParam(), to), General);
  }
}

TEST_P(GeneralCastTest, PacksEveryLengthAtAnyAlignment) {
  for (const DataType to : oracle::AllTypes()) {
    for (int count = 0; count <= 9; ++count) {
      ExpectMatchesOracle({oracle::AllCasts(GetParam(), to).front()},
                          RandomCodes(GetParam(), count, count), General, count);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(From, GeneralCastTest, testing::ValuesIn(oracle::AllTypes()),
                         [](const auto& test) { return std::string(Name(test.param)); });

using SimdCastTest = SimdTest;

TEST_P(SimdCastTest, MatchesTheOracleForEveryHotPair) {
  ASSERT_EQ(TunedCasts().size(), 48);
  for (const std::vector<Cast>& casts : TunedCasts()) {
    ExpectMatchesOracle(casts, TestCodes(casts[0].from, casts[0].to), Tuned);
  }
}

TEST_P(SimdCastTest, HandlesEveryLengthAndAlignment) {
  for (const std::vector<Cast>& casts : TunedCasts()) {
    for (const int count : {0, 1, 3, 15, 16, 17, 31, 33, 100}) {
      ExpectMatchesOracle(casts, RandomCodes(casts[0].from, count, count), Tuned, count % 7);
    }
  }
}

TEST_P(SimdCastTest, WritesAnOutputLargerThanTheCachesAtAnyAlignment) {
  constexpr int64_t kPeriod = 1000;
  int offset = 0;
  for (const Cast& cast : {Cast{kInt4, kFloat32}, Cast{kFloat16, kInt32}, Cast{kInt8, kBfloat16},
                           Cast{kFloat16, kUint8}, Cast{kBfloat16, kInt4}, Cast{kInt4, kFloat16}}) {
    const Cast resolved = Resolve(cast).value();
    const std::vector<uint64_t> codes = RandomCodes(cast.from, kPeriod, 1);
    const oracle::Result period = oracle::Convert({resolved}, codes)[0];
    const Bytes packed = oracle::Pack(cast.from, codes);
    Bytes input;
    oracle::Result expected;
    int64_t count = 0;
    for (; expected.bytes.size() < 4'200'000; count += kPeriod) {
      input.insert(input.end(), packed.begin(), packed.end());
      expected.bytes.insert(expected.bytes.end(), period.bytes.begin(), period.bytes.end());
      expected.counts += period.counts;
    }
    const oracle::Result actual = Tuned(resolved, input, count, offset++);
    EXPECT_TRUE(actual.bytes == expected.bytes) << testing::PrintToString(cast);
    EXPECT_EQ(actual.counts, expected.counts);
  }
}

TEST_P(SimdCastTest, RoundsStochasticallyFromAnyIndexAndAroundTheCaches) {
  for (const auto& [first_index, count] : {std::pair(1, 700), {2, 700}, {3, 2'200'000}}) {
    const Cast cast{kFloat32,
                    kBfloat16,
                    {Rounding::kStochastic, Overflow::kNonfinite, Subnormals::kKeep},
                    5,
                    first_index};
    const Bytes input = oracle::Pack(kFloat32, RandomCodes(kFloat32, count, 1));
    EXPECT_TRUE(Tuned(cast, input, count, 2).bytes == General(cast, input, count, 0).bytes);
  }
}

TEST_P(SimdCastTest, IgnoresTheCallersRoundingMode) {
  const Converter under_round_up = [](const Cast& cast, const Bytes& input, int64_t count, int) {
    std::fesetround(FE_UPWARD);
    oracle::Result result = Tuned(cast, input, count, 0);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    return result;
  };
  for (const std::vector<Cast>& casts : TunedCasts()) {
    ExpectMatchesOracle(casts, RandomCodes(casts[0].from, 1003, 1), under_round_up);
  }
}

INSTANTIATE_TEST_SUITE_P(Target, SimdCastTest, SimdTest::Targets(), SimdTest::NameOf);

// Enough copies to reach the SIMD kernel, and one over for its tail.
template <typename Out, typename In>
Out CastOne(const Cast& cast, In value) {
  const std::vector<In> input(65, value);
  std::vector<Out> output(input.size());
  EXPECT_TRUE(cpu::Convert(cast, input.data(), output.data(), std::ssize(input)).ok());
  EXPECT_EQ(output.front(), output.back());
  return output.front();
}

// The known answers that come with Random123, by the generator's authors.
TEST(PhiloxTest, GivesThePublishedVectors) {
  using internal::Philox;
  using testing::ElementsAre;
  EXPECT_THAT(Philox({{0, 0, 0, 0}}, 0).words,
              ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));
  EXPECT_THAT(Philox({{~0U, ~0U, ~0U, ~0U}}, ~uint64_t{0}).words,
              ElementsAre(0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD));
  EXPECT_THAT(Philox({{0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}}, 0x299F31D0A4093822).words,
              ElementsAre(0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1));
}

TEST(KnownTrapsTest, IntegersSaturateAndNanIsZero) {
  EXPECT_EQ(CastOne<int8_t>({kFloat32, kInt8}, 300.0F), 127);
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32}, INFINITY), 2147483647);
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32}, 0x1p31F), 2147483647);
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32}, NAN), 0);
  EXPECT_EQ(CastOne<int64_t>({kFloat32, kInt64}, NAN), 0);
}

TEST(KnownTrapsTest, HalfUpIsNotAddHalfFloor) {
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32, {Rounding::kHalfUp}}, 0.49999997F), 0);
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32, {Rounding::kHalfUp}}, 8388609.0F), 8388609);
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32, {Rounding::kAddHalfFloor}}, 0.49999997F), 1);
  EXPECT_EQ(CastOne<int32_t>({kFloat32, kInt32, {Rounding::kAddHalfFloor}}, 8388609.0F), 8388610);
}

TEST(KnownTrapsTest, WideValuesRoundOnce) {
  EXPECT_EQ(oracle::Value(kFloat16, CastOne<uint16_t>({kFloat64, kFloat16}, 63343.99805)), 63328);
  EXPECT_EQ(
      oracle::Value(kBfloat16, CastOne<uint16_t>({kFloat64, kBfloat16}, 1 + 0x1p-8 + 0x1p-40)),
      1.0078125);
  EXPECT_EQ(
      oracle::Value(kBfloat16, CastOne<uint16_t>({kInt32, kBfloat16}, (1 << 30) + (1 << 22) + 1)),
      (1 << 30) + (1 << 23));
}

TEST(KnownTrapsTest, E4m3OverflowsOnlyPastTheTie) {
  const Cast nonfinite{kFloat32, kFloat8E4m3fn, {Rounding::kDefault, Overflow::kNonfinite}};
  EXPECT_EQ(CastOne<uint8_t>({kFloat32, kFloat8E4m3fn}, 464.0F), 0x7E);
  EXPECT_EQ(CastOne<uint8_t>({kFloat32, kFloat8E4m3fn}, 465.0F), 0x7E);
  EXPECT_EQ(CastOne<uint8_t>(nonfinite, 464.0F), 0x7E);
  EXPECT_EQ(CastOne<uint8_t>(nonfinite, 465.0F), 0x7F);
}

TEST(KnownTrapsTest, FifteenFloat4ValuesTakeEightBytes) {
  EXPECT_EQ(ByteSize(kFloat4E2m1fn, 15), 8);
}

TEST(ErrorRuleTest, NamesTheFirstElementAtFault) {
  const std::vector<float> input = {1, NAN, 300.5, INFINITY};
  std::vector<uint16_t> output(input.size());
  const auto convert_to = [&](DataType to) {
    return cpu::Convert({kFloat32, to, {Rounding::kDefault, Overflow::kError}}, input.data(),
                        output.data(), 4);
  };
  EXPECT_THAT(convert_to(kInt8), FailsWith(absl::StatusCode::kOutOfRange, "element 1 is nan"));
  EXPECT_THAT(convert_to(kFloat8E4m3fnuz),
              FailsWith(absl::StatusCode::kOutOfRange, "element 2 is 300.5"));
  EXPECT_TRUE(convert_to(kFloat16).ok());
  EXPECT_EQ(output[3], 0x7C00);
}

}  // namespace
}  // namespace narrowcast::test
