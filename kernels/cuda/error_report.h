// Measures a quantize's error on the GPU, with the very sums that the CPU gets.
#pragma once

#include <cuda_runtime_api.h>

#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/rules/square_sum.h"

namespace narrowcast::gpu::internal {

// What the kernel adds to with atomics. It must start as zeros.
struct DeviceErrorSums {
  // Every bin of a SquareSum, and one below them. A digit is added in two halves, so that no carry
  // is lost.
  struct Bins {
    unsigned long long halves[narrowcast::internal::SquareSum::kBins + 1][2];
  };

  // Once it has been copied to the host.
  narrowcast::internal::ErrorSums ToSums() const;

  Bins signal;
  Bins noise;
  uint32_t largest_bits;
};

struct ErrorProblem {
  const uint8_t* input = nullptr;
  const uint8_t* output = nullptr;
  Cast cast;
  BlockGrid grid;
  Scales scales;
  narrowcast::internal::ScaleRecipe recipe;
  // Both are null unless there is importance, and the second unless there is feedback.
  const narrowcast::internal::ColumnWeights* weights = nullptr;
  // The root of each row's noise in each window. They take the place of the elements' own errors.
  const float* window_noise = nullptr;
  int64_t window_noise_count = 0;
  int64_t columns = 0;
  DeviceErrorSums* sums = nullptr;
};

cudaError_t LaunchErrorReport(const ErrorProblem& problem, cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
