#include "narrowcast/kernels/checks/resolve.h"

#include <algorithm>

#include "gmock/gmock.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/samples.h"

namespace narrowcast::test {
namespace {

using enum DataType;

auto Refuses(const char* reason) { return FailsWith(absl::StatusCode::kInvalidArgument, reason); }

TEST(ResolveTest, AcceptsJustTheCastsThatHaveAMeaning) {
  for (const DataType from : oracle::AllTypes()) {
    for (const DataType to : oracle::AllTypes()) {
      const std::vector<Cast> meaningful = oracle::AllCasts(from, to);
      for (int i = 0; i < 14 * 5; ++i) {
        const Cast cast{
            from, to, {static_cast<Rounding>(1 + i / 5), static_cast<Overflow>(1 + i % 5)}};
        const auto alike = [&](const Cast& other) {
          return other.modes.rounding == cast.modes.rounding &&
                 other.modes.overflow == cast.modes.overflow;
        };
        ASSERT_EQ(Resolve(cast).ok(), std::ranges::any_of(meaningful, alike))
            << testing::PrintToString(cast);
      }
    }
  }
}

TEST(ResolveTest, FillsInTheDefaults) {
  EXPECT_THAT(Resolve({kFloat32, kInt8}),
              IsOkAndHolds(Cast{kFloat32, kInt8, {Rounding::kTowardZero, Overflow::kSaturate}}));
  EXPECT_THAT(
      Resolve({kFloat32, kFloat8E5m2}),
      IsOkAndHolds(Cast{kFloat32, kFloat8E5m2, {Rounding::kHalfEven, Overflow::kSaturate}}));
  EXPECT_THAT(Resolve({kInt32, kFloat16}),
              IsOkAndHolds(Cast{kInt32, kFloat16, {Rounding::kHalfEven, Overflow::kNonfinite}}));
}

TEST(ResolveTest, GivesTheReasonForARefusal) {
  EXPECT_THAT(Resolve({kFloat16, kInt8, {Rounding::kAddHalfFloor}}),
              Refuses("not float16 to int8"));
  EXPECT_THAT(Resolve({kFloat32, kFloat16, {.overflow = Overflow::kWrap}}),
              Refuses("output is float16"));
  EXPECT_THAT(Resolve({kFloat32, kFloat4E2m1fn, {.overflow = Overflow::kNonfinite}}),
              Refuses("has neither"));
  EXPECT_THAT(Resolve({}), Refuses("input data type 0"));
}

TEST(NamesTest, EveryTypeNameParsesBack) {
  for (const DataType type : oracle::AllTypes()) {
    EXPECT_EQ(FormatOf(type).type, type);
    EXPECT_THAT(ParseDataType(Name(type)), IsOkAndHolds(type));
  }
  EXPECT_THAT(ParseRounding("HALF_UP"), IsOkAndHolds(Rounding::kHalfUp));
  EXPECT_THAT(ParseDataType("int7\n"), Refuses("\"int7\\n\"; choose from float64"));
}

}  // namespace
}  // namespace narrowcast::test
