// Plain requests, through each kind of local converter.
#include "narrowcast/engine/converter.h"

#include <cstdlib>

#include "narrowcast/engine/batching/batching_converter.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/local_converter.h"
#include "narrowcast/tests/support/fake_device.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/requests.h"
#include "narrowcast/tests/support/search_samples.h"

namespace narrowcast::test {
namespace {

class ConverterTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "one_thread") converter_ = std::make_unique<engine::CpuConverter>(1);
    if (GetParam() == "five_threads") converter_ = std::make_unique<engine::CpuConverter>(5);
    if (GetParam() == "batcher") {
      engine::Devices devices;
      devices.push_back(engine::MakeCpuDevice(2));
      converter_ = std::make_unique<engine::BatchingConverter>(std::move(devices));
    }
    if (converter_ != nullptr) return;
    auto opened = engine::OpenLocalConverter({.device = engine::DeviceKind::kGpu});
    if (!opened.ok()) {
      ASSERT_EQ(std::getenv("NARROWCAST_REQUIRE_GPU"), nullptr) << opened.status();
      GTEST_SKIP() << "no GPU";
    }
    converter_ = *std::move(opened);
  }

  std::unique_ptr<engine::Converter> converter_;
};

TEST_P(ConverterTest, ScaledCastsMatchTheOracle) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const oracle::ScaledCase problem = RandomScaledCase(seed, 5000);
    const absl::StatusOr<engine::Result> result = converter_->Convert(RequestFor(problem));
    ASSERT_THAT(result, IsOk()) << Describe(problem);
    ASSERT_TRUE(
        SameScaledResult(problem, oracle::ConvertScaled(problem), ResultOf(problem, *result)));
  }
}

// These are too large for the oracle. One thread does not cut, and is checked against it above.
TEST_P(ConverterTest, ATensorThatIsCutGivesWhatTheWholeDoes) {
  const Shape shape = {1501, 1999};
  const std::vector<uint64_t> codes = RandomCodes(DataType::kFloat32, shape[0] * shape[1], 1);
  engine::Request request{
      .operation = engine::Operation::kQuantize,
      .input = {DataType::kFloat32, shape, CordOf(oracle::Pack(DataType::kFloat32, codes))},
      .to = DataType::kFloat4E2m1fn,
      .report_error = true};
  for (const engine::Scaling& scaling :
       {engine::Scaling{{}, ScaleRule::kAbsmax}, engine::Scaling{{1, 16}, ScaleRule::kNvfp4},
        engine::Scaling{{-1, 3}, ScaleRule::kMxFloor}}) {
    request.scaling = scaling;
    const engine::Result whole = engine::CpuConverter(1).Convert(request).value();
    const engine::Result cut = converter_->Convert(request).value();
    EXPECT_TRUE(cut.output.data == whole.output.data);
    EXPECT_TRUE(cut.scaling->scale->data == whole.scaling->scale->data);
    EXPECT_EQ(cut.counts, whole.counts);
    EXPECT_EQ(cut.error->noise_energy, whole.error->noise_energy);
  }
}

TEST_P(ConverterTest, ASearchThatIsCutIntoTilesGivesWhatTheWholeDoes) {
  for (const engine::Request& request : SearchRequests(150, 1092)) {
    ExpectSameSearch(converter_->Convert(request).value(), SearchWhole(request));
  }
}

TEST_P(ConverterTest, WholeRowsThatShareAFactorGiveWhatTheWholeDoes) {
  const engine::Request request = WholeRowRequest(500, 420);
  ExpectSameSearch(converter_->Convert(request).value(), SearchWhole(request));
}

TEST_P(ConverterTest, AScalarStaysOneAndAnEmptyTensorGetsItsScale) {
  const engine::Result scalar =
      converter_
          ->Convert({.input = {DataType::kFloat32, {}, CordOf(std::vector{300.0F})},
                     .to = DataType::kInt8})
          .value();
  EXPECT_EQ(scalar.output.shape, Shape{});
  EXPECT_EQ(scalar.output.data, "\x7f");
  const engine::Result empty = converter_
                                   ->Convert({.operation = engine::Operation::kQuantize,
                                              .input = {DataType::kFloat32, {0}},
                                              .to = DataType::kInt8,
                                              .scaling = {.rule = ScaleRule::kAbsmax}})
                                   .value();
  EXPECT_EQ(empty.scaling->scale->data, CordOf(std::vector{1.0F}));
}

TEST_P(ConverterTest, DataOfTheWrongSizeIsRefused) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  const absl::Cord eight("12345678");
  EXPECT_THAT(converter_->Convert({.input = {DataType::kFloat32, {3}, eight}}),
              FailsWith(kInvalid, "input.data has 8 bytes, but shape [3] of float32 needs 12"));
  engine::Request request{.operation = engine::Operation::kDequantize,
                          .input = {DataType::kInt8, {8}, eight},
                          .to = DataType::kFloat32,
                          .scaling = {.scale = engine::Tensor{DataType::kFloat32, {1}, eight}}};
  EXPECT_THAT(converter_->Convert(request), FailsWith(kInvalid, "dequantize.scale.data has 8"));
  request.operation = engine::Operation::kCast;
  Bytes output(31);
  EXPECT_THAT(converter_->ConvertInto(request, absl::MakeSpan(output)),
              FailsWith(kInvalid, "output has 31 bytes, but needs 32"));
}

INSTANTIATE_TEST_SUITE_P(Kinds, ConverterTest,
                         testing::Values("one_thread", "five_threads", "batcher", "gpu"),
                         [](const auto& kind) { return kind.param; });

}  // namespace
}  // namespace narrowcast::test
