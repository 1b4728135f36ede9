// Adds up what the pieces of one tensor report.
#pragma once

#include <cstdint>
#include <map>

#include "absl/synchronization/mutex.h"
#include "narrowcast/kernels/rules/square_sum.h"

namespace narrowcast::engine {

struct Totals {
  Counts counts;
  QuantizationError error;  // All zeros unless it was asked for.
};

// Thread-safe. The totals do not depend on the order in which pieces are added.
class TotalsAdder {
 public:
  void AddCounts(const Counts& counts) {
    const absl::MutexLock lock(mutex_);
    counts_ += counts;
  }

  // These sums are exact, so they do not depend on where the tensor was cut either.
  void AddError(const internal::ErrorSums& sums) {
    const absl::MutexLock lock(mutex_);
    exact_.Merge(sums);
  }

  // These have been rounded, so they are kept, and added in the order of their pieces.
  void AddError(int64_t first_element, const QuantizationError& error) {
    const absl::MutexLock lock(mutex_);
    rounded_[first_element] = error;
  }

  // Call it once, after the last piece.
  Totals Take(bool with_error) {
    const absl::MutexLock lock(mutex_);
    Totals totals{.counts = counts_};
    if (with_error) totals.error = exact_.Result();
    for (const auto& [first_element, error] : rounded_) totals.error += error;
    rounded_.clear();
    return totals;
  }

 private:
  absl::Mutex mutex_;
  Counts counts_ ABSL_GUARDED_BY(mutex_);
  internal::ErrorSums exact_ ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, QuantizationError> rounded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::engine
