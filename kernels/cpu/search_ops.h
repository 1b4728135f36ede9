// The SIMD loops of the search and of feedback. A vector's lanes are rows, so each lane does its
// row's operations in the defined order, however wide the vectors are.
#pragma once

#include <array>

#include "narrowcast/kernels/cpu/factor.h"
#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::cpu::internal {

using narrowcast::internal::Candidates;
using narrowcast::internal::kMaxWindow;

inline constexpr int kPanelRows = 16;

// One number for each row of a panel.
struct alignas(64) PerRow : std::array<float, kPanelRows> {};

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

// The two ways that a row is rounded.
template <typename T>
struct BothWays {
  T alone;
  T fed;
};

struct WindowRounding {
  const Factor* factor = nullptr;
  // The scale of each block, as its first variant and without its sign.
  const Trial* chosen = nullptr;
  int block_width = 0;
  bool integers = false;
  float largest_finite = 0;
  BothWays<PerRow>* errors = nullptr;  // Scratch, for each column.
};

// As WindowFactor defines it.
using RowNoise = std::array<double, kPanelRows>;

inline constexpr int kStripColumns = 64;

// The rows of a strip that lie in one row of tiles, for each of its columns from the right.
struct alignas(64) StripTile {
  float moments[kStripColumns][Triangle::kTile];
  float u[kStripColumns][Triangle::kTile];  // The same over their pivots.
};

// Columns that are eliminated together. It starts at a multiple of kStripColumns.
struct Strip {
  int start = 0;
  int end = 0;
  StripTile* tiles = nullptr;  // For the rows before `start`.
};

struct SearchOps {
  // For each row, the trial and the variant with the least error, as trial * variants + variant.
  PerRow (*search_block)(const BlockSearch& search);
  // Eliminates a strip's columns from each other, and fills in its tiles. False if a pivot is too
  // small.
  bool (*eliminate_strip)(Triangle& moments, const Strip& strip, float least_pivot);
  // Then eliminates them from one column of tiles on their left.
  void (*update_columns)(Triangle& moments, const Strip& strip, int tile_column);
  // Replaces each of a window's `columns` by the values that are to be rounded with feedback.
  BothWays<RowNoise> (*round_window)(const WindowRounding& window, PerRow* columns);
};

// For a window of so many columns, which says whether its products are fused.
const SearchOps& BestSearchOps(int64_t window);

}  // namespace narrowcast::cpu::internal
