// Shares a loop among threads that last only as long as it does. With no pool to inherit, it works
// in a process that has been forked.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace narrowcast::engine {

// The caller is one of the `threads`, and the only one if no other can be started. After a failure,
// no further index is started. An exception, as for want of memory, is thrown on the caller's.
inline absl::Status ParallelFor(int64_t count, int threads,
                                absl::FunctionRef<absl::Status(int64_t)> body) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  absl::Status failure;
  std::exception_ptr thrown;
  const auto work = [&] {
    try {
      for (int64_t index = next++; index < count && !failed; index = next++) {
        const absl::Status status = body(index);
        if (!status.ok() && !failed.exchange(true)) failure = status;
      }
    } catch (...) {
      if (!failed.exchange(true)) thrown = std::current_exception();
    }
  };
  std::vector<std::jthread> helpers;
  while (std::ssize(helpers) + 1 < std::min<int64_t>(threads, count)) {
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;
    }
  }
  work();
  helpers.clear();
  if (thrown) std::rethrow_exception(thrown);
  return failure;
}

}  // namespace narrowcast::engine
