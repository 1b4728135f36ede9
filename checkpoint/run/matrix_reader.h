// Reads pieces of a checkpoint's weights as plain numbers. Each thread has one of its own.
#pragma once

#include <span>

#include "narrowcast/checkpoint/model/weight.h"
#include "narrowcast/checkpoint/run/piece_buffer.h"
#include "narrowcast/engine/converter.h"

namespace narrowcast::checkpoint {

class MatrixReader {
 public:
  MatrixReader(const Source& source, engine::Converter& converter)
      : reader_(source.NewReader()), converter_(converter) {}

  // Both return a flat Cord, which must be let go before the next call. It fails if a weight that
  // is cast or dequantized becomes an infinity or NaN.
  absl::StatusOr<absl::Cord> Read(const Matrix& matrix, DataType type);
  absl::StatusOr<absl::Cord> ReadBytes(const TensorInfo& tensor, int64_t offset, int64_t size);

 private:
  absl::Status ReadWindow(const Encoding& encoding, const Window& window, DataType type,
                          std::span<uint8_t> bytes);

  std::unique_ptr<TensorReader> reader_;
  engine::Converter& converter_;
  PieceBuffer piece_;
  PieceBuffer stripe_;  // Rows that are yet to be transposed.
  PieceBuffer stored_;  // Elements that are yet to be converted.
};

// Converting would turn infinities and NaN into ordinary numbers, and hide that a model is broken.
absl::Status CheckFinite(DataType type, const void* data, int64_t count, std::string_view advice);

}  // namespace narrowcast::checkpoint
