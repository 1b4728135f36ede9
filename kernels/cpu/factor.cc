#include "narrowcast/kernels/cpu/factor.h"

#include <algorithm>
#include <numeric>

#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/cpu/search_ops.h"

namespace narrowcast::cpu::internal {
namespace {

using narrowcast::internal::Importance;

constexpr int kTile = Triangle::kTile;

// A strip of columns is eliminated at a time, from the right, so that the rest of the matrix is
// read once for the strip and not once for each of its columns. Every entry still takes its updates
// one by one, in the defined order. It leaves D on the diagonal, and U above it.
bool Eliminate(Triangle& moments, int width, float least_pivot, ForEach for_each) {
  const SearchOps& ops = BestSearchOps(width);
  std::vector<StripTile> tiles(width / kTile);
  for (int end = width; end > 0;) {
    const Strip strip{(end - 1) / kStripColumns * kStripColumns, end, tiles.data()};
    if (!ops.eliminate_strip(moments, strip, least_pivot)) return false;
    const int count = strip.start / kTile;
    // The tallest first, so that the threads end together.
    for_each(count, [&](int64_t index) {
      const DefaultFloatEnvironment environment;
      ops.update_columns(moments, strip, count - 1 - static_cast<int>(index));
    });
    end = strip.start;
  }
  return true;
}

}  // namespace

Factor::Factor(const Importance& importance, int64_t window, ForEach for_each)
    : width(importance.WidthOf(window)), order(width), weight(width), u(width) {
  const DefaultFloatEnvironment environment;
  std::vector<uint32_t> keys(width);
  for (int column = 0; column < width; ++column) keys[column] = importance.OrderKey(window, column);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return keys[a] > keys[b]; });

  const float largest = importance.Entry(window, order[0], order[0]);
  for_each(width, [&](int64_t j) {
    const DefaultFloatEnvironment own_environment;
    float* const column = u.column(j);
    for (int i = 0; i <= j; ++i)
      column[i] = importance.Moment(window, order[i], order[j]) / largest;
  });
  const float damping =
      narrowcast::internal::DampingOf(width, [&](int j) { return u.column(j)[j]; });
  for (int j = 0; j < width; ++j) u.column(j)[j] += damping;

  const bool sound = Eliminate(u, width, 0.5F * damping, for_each);
  if (!sound) u.Clear();
  for (int k = 0; k < width; ++k) {
    weight[k] = sound ? static_cast<double>(u.column(k)[k]) * largest
                      : importance.Entry(window, order[k], order[k]);
  }
}

}  // namespace narrowcast::cpu::internal
