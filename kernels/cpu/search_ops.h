// The SIMD loops of the search and of feedback. A vector's lanes are rows, so each lane does its
// row's operations in the defined order, however wide the vectors are.
#pragma once

#include <array>

#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::Candidates;
using narrowcast::internal::kMaxWindow;
using narrowcast::internal::WindowFactor;

inline constexpr int kPanelRows = 16;

// One number for each row of a panel.
struct alignas(64) PerRow : std::array<float, kPanelRows> {};

// Some rows of up to a window's columns, column by column.
using Panel = std::array<PerRow, kMaxWindow>;

// One scale for one block of each row, in each of its variants. The bounds are for integers.
struct Trial {
  PerRow scale;
  std::array<PerRow, Candidates::kMostVariants> lowest;
  std::array<PerRow, Candidates::kMostVariants> highest;
};

struct BlockSearch {
  const PerRow* columns = nullptr;  // Zeros fill a partial block.
  const float* weights = nullptr;
  int width = 0;
  bool integers = false;
  int variants = 0;
  // The first is the plain scale, of which only the first variant counts.
  const Trial* trials = nullptr;
  int trial_count = 0;
};

struct WindowRounding {
  const WindowFactor* factor = nullptr;
  int width = 0;
  const Trial* chosen =
      nullptr;  // The scale of each block, as its first variant and without its sign.
  int block_width = 0;
  bool integers = false;
  float largest_finite = 0;
};

// As WindowFactor defines it.
using RowNoise = std::array<double, kPanelRows>;

struct SearchOps {
  // For each row, the trial and the variant with the least error, as trial * variants + variant.
  PerRow (*search_block)(const BlockSearch& search);
  // Eliminates the `width` columns of a window's damped moments, whose entry (i, j) for i <= j is
  // moments[j][i]. That leaves D on the diagonal and U above it. False if a pivot is too small.
  bool (*factor)(float (*moments)[kMaxWindow], int width, float least_pivot);
  // With `feeds`, it replaces each value by the one that is to be rounded.
  RowNoise (*round_window)(const WindowRounding& window, bool feeds, Panel& panel);
};

const SearchOps& BestSearchOps();

}  // namespace narrowcast::cpu::internal
