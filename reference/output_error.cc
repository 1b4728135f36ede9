#include "narrowcast/reference/output_error.h"

#include <algorithm>
#include <cmath>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::reference {

absl::StatusOr<OutputError> OutputError::For(const engine::Tensor& importance, int64_t columns) {
  OutputError error;
  error.search_.columns = columns;
  ABSL_RETURN_IF_ERROR(engine::ReadImportance(importance, error.search_));
  if (internal::HasWideWindow(error.search_) && error.search_.window != columns) {
    return Invalid("importance has windows of ", error.search_.window, " columns, but the most is ",
                   internal::kMaxWindow, " unless they are the whole row");
  }
  error.moments_.resize(internal::ImportanceElements(error.search_));
  engine::CopyFromCord(importance.data, error.moments_.data());
  ABSL_RETURN_IF_ERROR(internal::CheckImportance(error.search_, error.moments_.data()));
  return error;
}

absl::Status OutputError::Add(DataType first_type, const void* first, DataType second_type,
                              const void* second, int64_t count) {
  std::vector<float> weights(count);
  std::vector<float> errors(count);
  ABSL_RETURN_IF_ERROR(
      cpu::Convert({first_type, DataType::kFloat32}, first, weights.data(), count).status());
  ABSL_RETURN_IF_ERROR(
      cpu::Convert({second_type, DataType::kFloat32}, second, errors.data(), count).status());
  for (int64_t i = 0; i < count; ++i) {
    errors[i] -= weights[i];
    if (!std::isfinite(errors[i])) errors[i] = weights[i] = 0;
  }
  for (int64_t start = 0; start < count; start += search_.columns) {
    energies_.signal_energy += Energy(&weights[start]);
    energies_.noise_energy += Energy(&errors[start]);
  }
  return absl::OkStatus();
}

// Moments that are slightly indefinite can give a sum under zero.
QuantizationError OutputError::Result() const {
  return {.signal_energy = std::max(energies_.signal_energy, 0.0),
          .noise_energy = std::max(energies_.noise_energy, 0.0)};
}

double OutputError::Energy(const float* row) const {
  const internal::Importance moments(search_, moments_.data());
  std::vector<float> above(search_.window);  // Of H v, from the entries above the diagonal.
  double energy = 0;
  for (int64_t index = 0; index < internal::WindowCount(search_); ++index, row += search_.window) {
    const int width = moments.WidthOf(index);
    std::fill_n(above.begin(), width, 0.0F);
    for (int j = 0; j < width; ++j) {
      const double value = row[j];
      energy += value * (2.0 * above[j] + value * moments.Entry(index, j, j));
      for (int k = j + 1; k < width; ++k) above[k] += row[j] * moments.Entry(index, j, k);
    }
  }
  return energy;
}

}  // namespace narrowcast::reference
