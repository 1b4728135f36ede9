// Shares a loop among threads that last only as long as it does. With no pool to inherit, it works
// in a process that has been forked.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace narrowcast::engine {

// The caller is one of the `threads`. After a failure, no further index is started.
inline absl::Status ParallelFor(int64_t count, int threads,
                                absl::FunctionRef<absl::Status(int64_t)> body) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  absl::Status failure;
  const auto work = [&] {
    for (int64_t index = next++; index < count && !failed; index = next++) {
      const absl::Status status = body(index);
      if (!status.ok() && !failed.exchange(true)) failure = status;
    }
  };
  std::vector<std::jthread> helpers;
  while (std::ssize(helpers) + 1 < std::min<int64_t>(threads, count)) helpers.emplace_back(work);
  work();
  helpers.clear();
  return failure;
}

}  // namespace narrowcast::engine
