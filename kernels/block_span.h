// Finds the block that an element lies in, for host and device.
#pragma once

#include "narrowcast/kernels/block_grid.h"
#include "narrowcast/kernels/host_device.h"

namespace narrowcast::internal {

// `count` must not be negative.
constexpr int64_t DivideUp(int64_t count, int64_t size) {
  return count == 0 ? 0 : (count - 1) / size + 1;
}

// From an element to the end of its innermost row, along which the blocks are consecutive.
struct BlockSpan {
  int64_t block = 0;  // The first element's.
  int64_t phase = 0;  // How far into that block's width it lies.
  int64_t width = 0;  // Of a block.
  int64_t length = 0;
};

NARROWCAST_HOST_DEVICE BlockSpan SpanAt(const BlockGrid& grid, int64_t element) {
  BlockSpan span;
  int64_t stride = 1;
  for (int dim = grid.rank - 1; dim >= 0; --dim) {
    const int64_t position = dim == 0 ? element : element % grid.extent[dim];
    const int64_t block = position / grid.block[dim];
    if (dim == grid.rank - 1) {
      span.width = grid.block[dim];
      span.phase = position - block * span.width;
      span.length = grid.extent[dim] - position;
    }
    span.block += block * stride;
    if (dim == 0) break;
    stride *= DivideUp(grid.extent[dim], grid.block[dim]);
    element /= grid.extent[dim];
  }
  return span;
}

// Calls visit(offset, span) for the spans that cover `count` elements from `first`.
template <typename Visit>
NARROWCAST_HOST_DEVICE void ForEachSpan(const BlockGrid& grid, int64_t first, int64_t count,
                                        Visit visit) {
  for (int64_t offset = 0; offset < count;) {
    BlockSpan span = SpanAt(grid, first + offset);
    if (span.length > count - offset) span.length = count - offset;
    visit(offset, span);
    offset += span.length;
  }
}

// Calls visit(offset, length, block) for each run of the span's elements that share a block.
template <typename Visit>
NARROWCAST_HOST_DEVICE void ForEachRun(const BlockSpan& span, Visit visit) {
  int64_t block = span.block;
  int64_t room = span.width - span.phase;
  for (int64_t offset = 0; offset < span.length; ++block) {
    const int64_t length = room < span.length - offset ? room : span.length - offset;
    visit(offset, length, block);
    offset += length;
    room = span.width;
  }
}

template <typename Visit>
NARROWCAST_HOST_DEVICE void ForEachRun(const BlockGrid& grid, int64_t first, int64_t count,
                                       Visit visit) {
  ForEachSpan(grid, first, count, [&](int64_t start, const BlockSpan& span) {
    ForEachRun(span, [&](int64_t offset, int64_t length, int64_t block) {
      visit(start + offset, length, block);
    });
  });
}

}  // namespace narrowcast::internal
