// Launches the kernels that choose a searched quantize's scales, and the values that it rounds.
#pragma once

#include <cuda_runtime_api.h>

#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::gpu::internal {

struct SearchProblem {
  const uint8_t* input = nullptr;
  DataType from{};
  int64_t rows = 0;
  Search search;
  Scales scales;  // Any global scale is in place.
  narrowcast::internal::ScaleRecipe recipe;
  narrowcast::internal::Candidates candidates;

  // Scratch, which need not be zeroed. The first is for importance, and the others for feedback.
  narrowcast::internal::ColumnWeights* columns = nullptr;
  narrowcast::internal::WindowFactor* factors = nullptr;
  float* adjusted = nullptr;      // Gets the values that are to be rounded.
  float* window_noise = nullptr;  // Gets the root of each row's noise in each window.

  uint32_t* fault = nullptr;  // Unless it is null, it is set to 1 if the importance is not valid.
};

cudaError_t LaunchSearch(const SearchProblem& problem, cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
