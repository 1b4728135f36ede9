// A closed-loop load generator. It knows no protocol, so the benchmarks drive every peer with it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace narrowcast::cli {

struct LoadOptions {
  int concurrency = 16;
  absl::Duration warm_up = absl::Milliseconds(300);  // Its calls are checked, but not timed.
  absl::Duration duration = absl::Seconds(3);
  const std::atomic<bool>* stop = nullptr;  // Ends the run early, as its duration would.
  int64_t max_calls = std::numeric_limits<int64_t>::max();
};

// Takes the check of a reply, and runs it after it has stopped that call's clock.
using Replied = std::function<void(absl::FunctionRef<absl::Status()> check)>;
// Starts a call, which must end on another thread. Each slot has one call at a time.
using StartCall = std::function<void(int slot, int64_t sequence, Replied replied)>;

struct LoadReport {
  int64_t calls = 0;     // That were timed and right.
  int64_t failures = 0;  // Errors and wrong replies.
  absl::Status first_failure;
  absl::Duration elapsed;
  absl::Duration p50;
  absl::Duration p99;
  absl::Duration slowest;

  double rate() const { return static_cast<double>(calls) / absl::ToDoubleSeconds(elapsed); }
  // `call_bytes` is the mean size of an input.
  std::string Json(double call_bytes) const;
  std::string Text(double call_bytes) const;
};

LoadReport RunLoad(const LoadOptions& options, const StartCall& start);
// The same for calls that end before they return. Up to 64 threads make them.
LoadReport RunBlockingLoad(const LoadOptions& options, const StartCall& call);

}  // namespace narrowcast::cli
