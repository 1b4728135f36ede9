// What compare prints.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>

#include "narrowcast/files/json.h"
#include "narrowcast/reference/difference.h"

namespace narrowcast::cli {

// Its overall figures are of the tensors that differ, so that those that were only copied do not
// dilute them.
class ComparisonReport {
 public:
  // They must outlive the report.
  explicit ComparisonReport(std::span<const reference::TensorComparison> tensors);

  bool same() const;
  void Print(std::ostream& out) const;
  files::Json ToJson() const;

 private:
  std::optional<double> OutputSnr() const;

  std::span<const reference::TensorComparison> tensors_;
  reference::Difference overall_;
  // Layers' outputs differ in size by orders of magnitude, so each counts by its noise over its own
  // signal. This is the sum of those ratios, over so many layers.
  double relative_output_noise_ = 0;
  int64_t output_layers_ = 0;
};

}  // namespace narrowcast::cli
