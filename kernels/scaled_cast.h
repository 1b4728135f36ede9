// Describes a quantize or a dequantize. docs/quantization.md states the rules.
#pragma once

#include <cmath>
#include <cstdint>

#include "narrowcast/kernels/block_grid.h"
#include "narrowcast/kernels/cast.h"

namespace narrowcast {

// The values are those of narrowcast.v1.ScaleRule.
enum class ScaleRule : uint8_t {
  kGiven,  // The caller gives the scales.
  kAbsmax,
  kMinmax,
  kMxFloor,
  kMxRceil,
  kMxEven,
  kNvfp4,
  kFullRange,
};

constexpr bool IsMx(ScaleRule rule) {
  return rule >= ScaleRule::kMxFloor && rule <= ScaleRule::kMxEven;
}

// The types that are quantized from, and dequantized to.
constexpr bool IsWideFloat(DataType type) {
  return type == DataType::kFloat32 || type == DataType::kBfloat16 || type == DataType::kFloat16;
}

// Has a quantize try several scales for each block, and keep the one with the least error. The
// blocks must be one row high.
struct Search {
  constexpr bool enabled() const { return width != 0; }

  int64_t width = 0;    // Of a block: 16, 32, 64 or 128.
  int64_t columns = 0;  // The tensor's last dimension.
  // 0 with no importance, 1 if that is a vector, or else the width of its windows of moments, which
  // may be `columns`. With moments, each rounding error is also passed on to the columns that are
  // not yet rounded.
  int64_t window = 0;
};

struct ScaledCast {
  Cast cast;  // Its default rounding is kHalfEven.
  BlockGrid grid;
  ScaleRule rule = ScaleRule::kGiven;  // Always kGiven to dequantize.
  DataType scale_type{};               // A rule has its own default.
  bool global_scale_given = false;     // Has kNvfp4 read its global scale, and not compute it.
  Search search;
};

// Quantizing writes those that its rule computes. Otherwise they are only read.
struct Scales {
  void* scale = nullptr;              // One of scale_type for each block.
  int32_t* zero_point = nullptr;      // One for each block, or null. kMinmax needs them.
  float* global_scale = nullptr;      // One for the tensor, or null. kNvfp4 needs it.
  const float* importance = nullptr;  // As Search::window says. It is only ever read.
};

// What quantizing did to a tensor, over the elements that are finite before and after. With
// importance, the two energies are weighted by it.
struct QuantizationError {
  double max_abs_error = 0;
  double signal_energy = 0;  // The sum of the squared inputs.
  double noise_energy = 0;   // The sum of the squared errors.

  // Takes in another piece of the tensor.
  QuantizationError& operator+=(const QuantizationError& other) {
    max_abs_error = std::fmax(max_abs_error, other.max_abs_error);
    signal_energy += other.signal_energy;
    noise_energy += other.noise_energy;
    return *this;
  }

  // Infinite if nothing changed.
  double snr_db() const {
    return noise_energy == 0 ? HUGE_VAL : 10 * std::log10(signal_energy / noise_energy);
  }
};

}  // namespace narrowcast
