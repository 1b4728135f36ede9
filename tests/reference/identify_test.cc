#include "narrowcast/reference/identify.h"

#include <algorithm>
#include <map>

#include "gmock/gmock.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/reference/vectors.h"
#include "narrowcast/tests/support/samples.h"

namespace narrowcast::reference {

void PrintTo(const Pair& pair, std::ostream* out) {
  *out << Name(pair.from) << "_to_" << Name(pair.to);
}

namespace {

using enum DataType;

Codes OutputsOf(const Pair& pair, const Rule& rule, Codes inputs) {
  for (uint64_t& code : inputs) code = Apply(pair, rule, code);
  return inputs;
}

files::Json Described(const Pair& pair, const Rule& rule) {
  files::Json json;
  for (const auto& [part, value] : rule.Describe(pair)) json[part] = value;
  return json;
}

class IdentifyTest : public testing::TestWithParam<Pair> {
 protected:
  // The rules, by what they give for the vectors. Each list has its fewest faults first.
  std::map<Codes, std::vector<Rule>> Families() const {
    std::map<Codes, std::vector<Rule>> families;
    for (const Rule& rule : RulesFor(pair_))
      families[OutputsOf(pair_, rule, vectors_)].push_back(rule);
    return families;
  }

  Pair pair_ = GetParam();
  Codes vectors_ = VectorsFor(pair_);
};

TEST_P(IdentifyTest, TheModesOfNarrowcastAreAsTheOracleHasThem) {
  for (const Cast& cast : oracle::AllCasts(pair_.from, pair_.to)) {
    if (cast.modes.rounding == Rounding::kStochastic || cast.modes.overflow == Overflow::kError)
      continue;
    const Rule rule{cast.modes.rounding,
                    static_cast<Rule::Range>(static_cast<int>(cast.modes.overflow) - 1),
                    std::max(cast.modes.subnormals, Subnormals::kKeep)};
    ASSERT_EQ(oracle::Pack(pair_.to, OutputsOf(pair_, rule, vectors_)),
              oracle::Convert({cast}, vectors_)[0].bytes)
        << testing::PrintToString(cast);
  }
}

TEST_P(IdentifyTest, RulesThatAgreeOnTheVectorsAgreeOnOtherHardInputs) {
  Codes others = test::TestCodes(pair_.from, pair_.to);
  others.resize(std::min<size_t>(others.size(), test::Exhaustive() ? 3000 : 1000));
  for (const auto& [outputs, rules] : Families()) {
    const Codes first = OutputsOf(pair_, rules.front(), others);
    for (const Rule& rule : rules) {
      const Codes own = OutputsOf(pair_, rule, others);
      ASSERT_TRUE(own == first) << Described(pair_, rule) << " and "
                                << Described(pair_, rules.front()) << " differ for "
                                << others[std::ranges::mismatch(own, first).in1 - own.begin()];
    }
  }
}

TEST_P(IdentifyTest, EachRuleIsFoundWithItsEquivalentsAndNoOthers) {
  const engine::Tensor inputs = TensorOf(pair_.from, vectors_);
  const auto families = Families();
  const size_t step = test::Exhaustive() ? 1 : families.size() / 40 + 1;
  for (size_t number = 0; const auto& [outputs, rules] : families) {
    if (number++ % step != 0) continue;
    std::vector<files::Json> wanted;
    for (const Rule& rule : rules) {
      if (rule.faults() == rules.front().faults()) wanted.push_back(Described(pair_, rule));
    }
    std::vector<files::Json> found;
    files::Json report = Identify(inputs, TensorOf(pair_.to, outputs)).value();
    for (files::Json& match : report["matches"]) {
      EXPECT_EQ(match["group"], 0) << match;
      match.erase("group");
      found.push_back(match);
    }
    ASSERT_THAT(found, testing::UnorderedElementsAreArray(wanted));
  }
}

std::vector<Pair> PairsToTest() {
  if (!test::Exhaustive()) {
    return {{kFloat32, kInt8},
            {kFloat32, kUint32},
            {kFloat64, kInt64},
            {kFloat32, kBfloat16},
            {kFloat32, kFloat16},
            {kFloat64, kFloat8E4m3fn},
            {kFloat32, kFloat8E5m2fnuz},
            {kFloat32, kFloat4E2m1fn},
            {kFloat32, kFloat8E8m0fnu},
            {kFloat8E5m2, kFloat8E3m4},
            {kInt32, kBfloat16},
            {kUint64, kFloat32},
            {kInt32, kInt4}};
  }
  std::vector<Pair> pairs;  // The vectors of a narrower source are all its inputs.
  for (const DataType from : oracle::AllTypes()) {
    for (const DataType to : oracle::AllTypes()) {
      if (oracle::Bits(from) > 16) pairs.push_back({from, to});
    }
  }
  return pairs;
}

INSTANTIATE_TEST_SUITE_P(Pairs, IdentifyTest, testing::ValuesIn(PairsToTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace narrowcast::reference
