// The matrix product that a wide window spends its time in. cuBLAS cannot promise its order.
#pragma once

#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/kernels/cuda/search/problem.h"

namespace narrowcast::gpu::internal {

// For each t < kStrip in turn, sums[i][j] += left[t][i] * right[t][j], fused. Every
// extent and stride is a multiple of kStrip.
struct Products {
  float* sums = nullptr;
  const float* left = nullptr;
  const float* right = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t left_stride = 0;
  int64_t stride = 0;       // Of `sums` and of `right`.
  bool lower_half = false;  // Leaves out the squares of kStrip that lie above the diagonal.
};

void AddProducts(const Products& products, Launcher& launch);

}  // namespace narrowcast::gpu::internal
