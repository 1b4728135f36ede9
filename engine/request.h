// A conversion and its result, as plain values. They mirror ConvertRequest and ConvertResponse in
// converter.proto, and docs/numerics.md and docs/quantization.md state the arithmetic.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>

#include "absl/strings/cord.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::engine {

struct Tensor {
  DataType type{};
  Shape shape;  // Empty for a scalar.
  // Little-endian and row-major. Types under 8 bits are packed over the flattened tensor. A Cord is
  // cheap to copy, and absl::MakeCordFromExternal makes one from memory without copying it.
  absl::Cord data;
};

// To quantize is round(x / scale) + zero_point, and to dequantize is (q - zero_point) * scale.
struct Scaling {
  // The block that shares a scale: an entry for each dimension, -1 for all of it. Empty means the
  // whole tensor.
  Shape block_shape;
  ScaleRule rule = ScaleRule::kGiven;  // Computes the scales, unless `scale` gives them.
  DataType scale_type{};               // Of computed scales. Each rule has a default.
  std::optional<Tensor> scale;         // One for each block.
  std::optional<Tensor> zero_point;    // One for each block. Only beside a given scale.
  std::optional<Tensor> global_scale;  // One float32 that multiplies every scale.
  // A float32 lowest and highest value for each block, which `rule` uses in place of the input's.
  std::optional<Tensor> range;
  // Tries several scales for each block, and keeps the best. A dequantize ignores it.
  bool search = false;
  // Implies `search`. For an input whose last dimension is K it is float32, and has one of three
  // shapes. [K] is the mean square of each column's activation. [K, K] is the activations' second
  // moments, and [ceil(K / W), W, W] is those within each window of W columns. With moments,
  // rounding errors are also fed back.
  std::optional<Tensor> importance;
};

enum class Operation : uint8_t { kCast, kQuantize, kDequantize };

struct Request {
  Operation operation = Operation::kCast;
  Tensor input;
  DataType to{};
  Modes modes;
  Scaling scaling;               // A cast ignores it.
  bool report_error = false;     // Has a quantize fill in Result::error.
  int64_t first_index = 0;       // If the input is a piece of a larger tensor, where it starts.
  std::optional<uint64_t> seed;  // Stochastic rounding needs one, and no other mode takes it.
};

// For a caller who has no seed in mind.
inline uint64_t DrawSeed() {
  std::random_device source;
  return uint64_t{source()} << 32U | source();
}

struct Result {
  Tensor output;
  std::optional<Scaling> scaling;  // What a quantize used. A dequantize takes it as it is.
  Counts counts;
  std::optional<QuantizationError> error;
  std::string device;  // "cpu" or "cuda:0". If several shared the work, with commas between.
  // These two are the request's.
  Modes modes;
  std::optional<uint64_t> seed;
};

}  // namespace narrowcast::engine
