#include "narrowcast/engine/process_limits.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

// The folders of the process's cgroup and of its ancestors, for one controller.
std::vector<fs::path> CgroupFolders(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(root / "sys/fs/cgroup" / fields[1]);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// The positive numbers that a file starts with. "max" and -1 both mean no limit.
std::vector<int64_t> NumbersIn(const fs::path& path) {
  std::vector<int64_t> numbers;
  std::ifstream file(path);
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

}  // namespace

std::optional<int64_t> MemoryLimit(const fs::path& root) {
  constexpr int64_t kUnlimited = int64_t{1} << 60;  // Version 1 shows a number near 2^63.
  int64_t limit = kUnlimited;
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const int64_t bytes : NumbersIn(folder / name)) limit = std::min(limit, bytes);
    }
  }
  return limit < kUnlimited ? std::optional(limit) : std::nullopt;
}

int UsableCores(const fs::path& root) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    std::vector<int64_t> share;  // A quota, then a period.
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      std::ranges::copy(NumbersIn(folder / name), std::back_inserter(share));
    }
    if (share.size() == 2) cores = std::min(cores, (share[0] + share[1] - 1) / share[1]);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t OpenFileLimit() { return sysconf(_SC_OPEN_MAX); }

void RaiseOpenFileLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

int64_t UsableMemory() {
  return std::min(MemoryLimit().value_or(INT64_MAX),
                  sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

int64_t ResidentBytes() {
  const std::vector<int64_t> pages = NumbersIn("/proc/self/statm");
  return pages.size() < 2 ? 0 : pages[1] * sysconf(_SC_PAGESIZE);
}

}  // namespace narrowcast
