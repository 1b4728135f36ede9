#include "narrowcast/server/options.h"

#include <fstream>

#include "narrowcast/engine/process_limits.h"
#include "narrowcast/tests/support/matchers.h"

namespace narrowcast::test {
namespace {

using namespace server;
namespace fs = std::filesystem;

TEST(ByteCountTest, ReadsPlainNumbersAndUnits) {
  EXPECT_THAT(ParseByteCount("4096"), IsOkAndHolds(4096));
  EXPECT_THAT(ParseByteCount("64MiB"), IsOkAndHolds(67'108'864));
  EXPECT_THAT(ParseByteCount("1Gi"), IsOkAndHolds(1'073'741'824));
  EXPECT_THAT(ParseByteCount(" 2 gb"), IsOkAndHolds(2'000'000'000));
  for (const char* text : {"", "MiB", "-1", "1.5GiB", "1e9", "3 apples", "9999999999TiB"}) {
    EXPECT_THAT(ParseByteCount(text),
                FailsWith(absl::StatusCode::kInvalidArgument, "is not a size"))
        << text;
  }
}

class CgroupTest : public testing::Test {
 protected:
  void Write(const fs::path& name, const std::string& text) const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }
  void TearDown() override { fs::remove_all(root_); }

  fs::path root_ = fs::path(testing::TempDir()) / ("cgroup-" + std::to_string(getpid()));
};

TEST_F(CgroupTest, TheTightestAncestorCountsInVersionTwo) {
  Write("proc/self/cgroup", "0::/pods/one");
  Write("sys/fs/cgroup/pods/one/memory.max", "max");
  EXPECT_EQ(MemoryLimit(root_), std::nullopt);
  Write("sys/fs/cgroup/pods/memory.max", "1000");
  Write("sys/fs/cgroup/memory.max", "2000");
  EXPECT_EQ(MemoryLimit(root_), 1000);
  Write("sys/fs/cgroup/pods/one/cpu.max", "50000 100000");
  EXPECT_EQ(UsableCores(root_), 1);
}

TEST_F(CgroupTest, VersionOneIsReadFromAContainersOwnMount) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(MemoryLimit(root_), std::nullopt);
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096");
  EXPECT_EQ(MemoryLimit(root_), 4096);
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  EXPECT_EQ(UsableCores(root_), 1);
}

TEST(OptionsTest, TheMemoryBoundIsTheManualsFormula) {
  const Options options{.max_inflight_bytes = 512 * kMiB};
  const auto bound = [](const Options& given, int gpus, int lanes) {
    return MemoryBound(given, {.gpus = gpus, .lanes = lanes, .max_batch_bytes = 4 * kMiB}) / kMiB;
  };
  EXPECT_EQ(WorkingCores(options, 2), 2);
  EXPECT_EQ(WorkingCores(options, 192), 16);
  EXPECT_EQ(bound(options, 0, 16), 1280);
  EXPECT_EQ(bound(options, 0, 32), 1280 + 80);
  EXPECT_EQ(bound(options, 2, 8), 1280 + 512);
  EXPECT_EQ(bound({.max_inflight_bytes = 512 * kMiB, .max_queued_calls = 2048}, 0, 1), 1280 + 64);
}

TEST(OptionsTest, TheMemoryLimitMustHoldTheBound) {
  const Options options{.max_inflight_bytes = 512 * kMiB};
  const engine::DevicePlan plan{.lanes = 2, .max_batch_bytes = 4 * kMiB};
  EXPECT_THAT(CheckFitsMemory(options, plan, 1280 * kMiB), IsOk());
  EXPECT_THAT(CheckFitsMemory(options, plan, 1280 * kMiB - 1), testing::Not(IsOk()));
  EXPECT_THAT(CheckFitsMemory(options, plan, 640 * kMiB),
              FailsWith(absl::StatusCode::kFailedPrecondition,
                        "can take 1280MiB, which is twice --max_inflight_bytes (512MiB) and 256MiB "
                        "more, but the cgroup's memory limit is 640MiB"));
}

TEST(OptionsTest, TheDefaultBudgetFitsTheMemory) {
  const auto budget = [](int gpus, int64_t mebibytes) {
    Options options;
    EXPECT_THAT(Resolve(options, gpus, mebibytes * kMiB), IsOk());
    return options.max_inflight_bytes / kMiB;
  };
  EXPECT_EQ(budget(0, 640), 192);
  EXPECT_EQ(budget(1, 640), 64);
  EXPECT_EQ(budget(1, 3072), 1024);
  EXPECT_EQ(budget(8, 1 << 20), 4096);
}

}  // namespace
}  // namespace narrowcast::test
