// Runs a suite on each instruction set that this processor has.
#pragma once

#include <string>

#include "gtest/gtest.h"
#include "hwy/highway.h"

namespace narrowcast::test {

class SimdTest : public testing::TestWithParam<int64_t> {
 public:
  static auto Targets() { return testing::ValuesIn(hwy::SupportedAndGeneratedTargets()); }
  static std::string NameOf(const testing::TestParamInfo<int64_t>& info) {
    return hwy::TargetName(info.param);
  }

 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace narrowcast::test
