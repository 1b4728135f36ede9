// Walks the runs of consecutive elements that share a row, or a block, for host and device.
#pragma once

#include "narrowcast/kernels/block_grid.h"
#include "narrowcast/kernels/host_device.h"

namespace narrowcast::internal {

// `count` must not be negative.
constexpr int64_t DivideUp(int64_t count, int64_t size) {
  return count == 0 ? 0 : (count - 1) / size + 1;
}

// From an element to the end of its innermost row, along which the blocks are consecutive.
struct RowRun {
  int64_t block = 0;  // The first element's.
  int64_t phase = 0;  // How far into that block's width it lies.
  int64_t width = 0;  // Of a block.
  int64_t length = 0;
};

NARROWCAST_HOST_DEVICE RowRun RowRunAt(const BlockGrid& grid, int64_t element) {
  RowRun run;
  int64_t stride = 1;
  for (int dim = grid.rank - 1; dim >= 0; --dim) {
    const int64_t position = dim == 0 ? element : element % grid.extent[dim];
    const int64_t block = position / grid.block[dim];
    if (dim == grid.rank - 1) {
      run.width = grid.block[dim];
      run.phase = position - block * run.width;
      run.length = grid.extent[dim] - position;
    }
    run.block += block * stride;
    if (dim == 0) break;
    stride *= DivideUp(grid.extent[dim], grid.block[dim]);
    element /= grid.extent[dim];
  }
  return run;
}

// Calls visit(offset, run) for the runs that cover `count` elements from `first`.
template <typename Visit>
NARROWCAST_HOST_DEVICE void ForEachRowRun(const BlockGrid& grid, int64_t first, int64_t count,
                                          Visit visit) {
  for (int64_t offset = 0; offset < count;) {
    RowRun run = RowRunAt(grid, first + offset);
    if (run.length > count - offset) run.length = count - offset;
    visit(offset, run);
    offset += run.length;
  }
}

// Calls visit(offset, length, block) for each run of the run's elements that share a block.
template <typename Visit>
NARROWCAST_HOST_DEVICE void ForEachBlockRun(const RowRun& run, Visit visit) {
  int64_t block = run.block;
  int64_t room = run.width - run.phase;
  for (int64_t offset = 0; offset < run.length; ++block) {
    const int64_t length = room < run.length - offset ? room : run.length - offset;
    visit(offset, length, block);
    offset += length;
    room = run.width;
  }
}

template <typename Visit>
NARROWCAST_HOST_DEVICE void ForEachBlockRun(const BlockGrid& grid, int64_t first, int64_t count,
                                            Visit visit) {
  ForEachRowRun(grid, first, count, [&](int64_t start, const RowRun& run) {
    ForEachBlockRun(run, [&](int64_t offset, int64_t length, int64_t block) {
      visit(start + offset, length, block);
    });
  });
}

}  // namespace narrowcast::internal
