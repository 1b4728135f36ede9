#include "narrowcast/checkpoint/run/transpose.h"

#include "hwy/highway.h"

namespace narrowcast::checkpoint {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A square of 128-bit rows. Every target has those, so this needs no dispatch.
template <typename T>
void TransposeSquare(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::FixedTag<T, kSide> tag;
  hn::Vec<decltype(tag)> rows[kSide];
  hn::Vec<decltype(tag)> mixed[kSide];
  HWY_UNROLL(8)
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(tag, from + i * from_stride);
  // Interleaving the two halves of the rows, once for each bit of an index, swaps row and column.
  HWY_UNROLL(3)
  for (int bit = 1; bit < kSide; bit *= 2) {
    HWY_UNROLL(4)
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(tag, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(tag, rows[i], rows[i + kSide / 2]);
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], tag, to + i * to_stride);
}

template <typename T>
void TransposeAs(const uint8_t* from_bytes, int64_t rows, int64_t columns, uint8_t* to_bytes,
                 int64_t to_stride) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const auto* const from = reinterpret_cast<const T*>(from_bytes);
  auto* const to = reinterpret_cast<T*>(to_bytes);
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_columns = columns - columns % kSide;
  for (int64_t column = 0; column < whole_columns; column += kSide) {
    for (int64_t row = 0; row < whole_rows; row += kSide) {
      TransposeSquare(from + row * columns + column, columns, to + column * to_stride + row,
                      to_stride);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * columns + column];
    }
  }
}

}  // namespace

void Transpose(int64_t element_bytes, const uint8_t* from, int64_t rows, int64_t columns,
               uint8_t* to, int64_t to_stride) {
  (element_bytes == 2 ? TransposeAs<uint16_t> : TransposeAs<uint32_t>)(from, rows, columns, to,
                                                                       to_stride);
}

}  // namespace narrowcast::checkpoint
