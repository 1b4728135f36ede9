// Launches the kernels that choose a searched quantize's scales, and the values that it rounds. The
// usual kernels then round, under scales that are given by then.
#pragma once

#include <cuda_runtime_api.h>

#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::gpu::internal {

// A wide window is taken so many columns at a time. Its matrices are padded to whole strips.
inline constexpr int kStrip = narrowcast::internal::kMaxWindow;

constexpr int64_t InWholeStrips(int64_t count) {
  return narrowcast::internal::DivideUp(count, kStrip) * kStrip;
}

// What a WindowFactor is to a narrow window.
struct WideFactor {
  struct State {
    float damping;
    bool sound;
  };

  int64_t size = 0;  // The padded width.
  // U lies above its diagonal. The moments are eliminated under it, and leave D on it.
  float* matrix = nullptr;
  double* weight = nullptr;
  int32_t* order = nullptr;
  int32_t* rank = nullptr;  // The inverse of `order`.
  State* state = nullptr;

  // These have a row for each column of the strip that is being eliminated, from its last.
  float* inner_moments = nullptr;  // With the strip's own columns, also from the last.
  float* outer_moments = nullptr;  // With the columns on its left.
  float* negated_u = nullptr;      // Those over its pivot, negated.
};

// A row has two lanes: one in the first half, which is rounded alone, and one that is fed back.
struct WideRows {
  int64_t lanes = 0;
  float* sums = nullptr;    // [padded width, lanes]: the inputs, with the errors so far passed on.
  float* errors = nullptr;  // [kStrip, lanes]: of the strip that was rounded last.
  double* noise = nullptr;  // For each lane.
};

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
  float* adjusted = nullptr;      // Gets the values that are to be rounded.
  float* window_noise = nullptr;  // Gets the root of each row's noise in each window.
  narrowcast::internal::WindowFactor* factors = nullptr;  // Unless the window is wide.
  WideFactor wide_factor;
  WideRows wide_rows;

  uint32_t* fault = nullptr;  // Unless it is null, it is set to 1 if the importance is not valid.
};

cudaError_t LaunchScaleSearch(const SearchProblem& problem, cudaStream_t stream);

// Once the scales are chosen: either the first, or for a wide window the other two.
cudaError_t LaunchWindowFeedback(const SearchProblem& problem, cudaStream_t stream);
cudaError_t LaunchWideFactor(const SearchProblem& problem, cudaStream_t stream);
cudaError_t LaunchWideFeedback(const SearchProblem& problem, cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
