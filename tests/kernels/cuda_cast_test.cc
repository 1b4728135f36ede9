#include <cmath>
#include <cstring>

#include "gmock/gmock.h"
#include "narrowcast/kernels/cuda/convert.h"
#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/tests/support/gpu.h"
#include "narrowcast/tests/support/samples.h"

namespace narrowcast::test {
namespace {

using gpu::internal::CastKernel;
using testing::ElementsAre;
using CudaCastTest = GpuTest;

oracle::Result RunKernel(const CastKernel& kernel, const Cast& cast, const Bytes& input,
                         int64_t count, int offset) {
  Bytes shifted(offset);
  shifted.insert(shifted.end(), input.begin(), input.end());
  GuardedBuffer output(ByteSize(cast.to, count), offset);
  const DeviceBuffer device_input(shifted);
  const DeviceBuffer device_output(output.whole());
  const DeviceBuffer counts{Bytes(sizeof(Counts))};
  EXPECT_EQ(
      LaunchTensor(kernel, cast, device_input.data() + offset,
                   device_output.data() + output.start(), count, counts.data<Counts>(), nullptr),
      cudaSuccess);
  output.whole() = device_output.Download();
  return {.bytes = output.Take(), .counts = counts.Download<Counts>()[0]};
}

oracle::Result General(const Cast& cast, const Bytes& input, int64_t count, int offset) {
  return RunKernel(gpu::internal::GeneralKernel(), cast, input, count, offset);
}

oracle::Result Tuned(const Cast& cast, const Bytes& input, int64_t count, int offset) {
  EXPECT_NE(gpu::internal::KernelFor(cast).entry, gpu::internal::GeneralKernel().entry);
  return RunKernel(gpu::internal::KernelFor(cast), cast, input, count, offset);
}

// The oracle takes minutes, so there is a test for each source, and GTEST_TOTAL_SHARDS can spread
// them.
class CudaSourceTest : public GpuTest, public testing::WithParamInterface<DataType> {};

TEST_P(CudaSourceTest, GeneralKernelMatchesTheOracleForEveryTargetModeAndRule) {
  for (const DataType to : oracle::AllTypes()) {
    ExpectMatchesOracle(oracle::AllCasts(GetParam(), to), TestCodes(GetParam(), to), General);
  }
}

INSTANTIATE_TEST_SUITE_P(Types, CudaSourceTest, testing::ValuesIn(oracle::AllTypes()));

TEST_F(CudaCastTest, TunedKernelsMatchTheOracle) {
  for (const std::vector<Cast>& casts : TunedCasts()) {
    std::vector<uint64_t> codes = TestCodes(casts[0].from, casts[0].to);
    // Whole segments take another path than the last one.
    for (size_t i = 0; codes.size() < 40000; ++i) codes.push_back(codes[i]);
    ExpectMatchesOracle(casts, codes, Tuned);
  }
}

TEST_F(CudaCastTest, TunedKernelsHandleEveryLengthAndAlignment) {
  for (const std::vector<Cast>& casts : TunedCasts()) {
    for (const int count : {0, 1, 15, 16, 17, 4095, 4096, 4097, 16385}) {
      for (const int offset : {0, 1, 4}) {
        ExpectMatchesOracle({casts[0]}, RandomCodes(casts[0].from, count, count), Tuned, offset);
      }
    }
  }
}

TEST_F(CudaCastTest, GeneralKernelHandlesEveryLengthAndAlignment) {
  int offset = 0;
  for (const DataType from : oracle::AllTypes()) {
    for (const DataType to : oracle::AllTypes()) {
      for (const int count : {1, 7, 2049}) {
        ExpectMatchesOracle({oracle::AllCasts(from, to)[0]}, RandomCodes(from, count, count),
                            General, ++offset % 17);
      }
    }
  }
}

TEST_F(CudaCastTest, PlainEntryPointsTruncateOrAddAHalf) {
  const std::vector<float> values = {-1.5, 0.49999997F, 2.5, 300, NAN};
  Bytes bytes(values.size() * sizeof(float));
  std::memcpy(bytes.data(), values.data(), bytes.size());
  const DeviceBuffer input(bytes);
  const DeviceBuffer narrow(5);
  const DeviceBuffer wide(20);

  ASSERT_EQ(float_to_int8(input.data<float>(), narrow.data<int8_t>(), 5, false), cudaSuccess);
  EXPECT_THAT(narrow.Download<int8_t>(), ElementsAre(-1, 0, 2, 127, 0));
  ASSERT_EQ(float_to_int32(input.data<float>(), wide.data<int32_t>(), 5, true, cudaStreamPerThread),
            cudaSuccess);
  EXPECT_THAT(wide.Download<int32_t>(), ElementsAre(-1, 1, 3, 300, 0));
  EXPECT_EQ(float_to_int8(input.data<float>(), narrow.data<int8_t>(), -1, true),
            cudaErrorInvalidValue);
}

}  // namespace
}  // namespace narrowcast::test
