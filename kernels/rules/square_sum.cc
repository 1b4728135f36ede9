#include "narrowcast/kernels/rules/square_sum.h"

#include <bit>

#include "narrowcast/kernels/cpu/float_environment.h"

namespace narrowcast::internal {

QuantizationError ErrorSums::Result() const {
  const cpu::internal::DefaultFloatEnvironment environment;
  return {.max_abs_error = std::bit_cast<float>(largest_bits),
          .signal_energy = signal.total(),
          .noise_energy = noise.total()};
}

}  // namespace narrowcast::internal
