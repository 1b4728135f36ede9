// What becomes of each tensor of a checkpoint. It follows from the headers alone.
#pragma once

#include <string>
#include <vector>

#include "narrowcast/client/checkpoint/source.h"
#include "narrowcast/kernels/schemes.h"

namespace narrowcast::checkpoint {

struct Step {
  enum class Kind : uint8_t { kCopy, kQuantize, kDequantize };

  Kind kind = Kind::kCopy;
  const StoredTensor* input = nullptr;
  // In the input's shard: the tensor, and then any scale and global scale.
  std::vector<files::SafetensorsEntry> outputs;

  std::string module;
  DataType narrow_type{};
  Shape shape;  // Of the matrix, in elements.
  Shape block_shape;
  ScaleRule rule{};
  DataType scale_type{};
  std::vector<const StoredTensor*> fused;  // The weights that share its global scale, itself too.
  const StoredTensor* scale = nullptr;     // These two are to dequantize.
  const StoredTensor* global_scale = nullptr;
};

inline Step CopyStep(const StoredTensor& tensor) { return {.input = &tensor, .outputs = {tensor}}; }

struct Skipped {
  std::string name;
  std::string reason;
};

struct Plan {
  std::vector<Step> steps;
  std::vector<Skipped> skipped;
  std::vector<std::string> notes;
  std::string config_text;
};

// A pattern is a glob, or "re:" and a regular expression, as compressed-tensors has them.
struct QuantizeOptions {
  Scheme scheme;
  std::vector<std::string> ignore;
  std::vector<std::string> include;  // Routers and heads that are to be quantized after all.
};

absl::StatusOr<Plan> PlanQuantize(const Source& source, const QuantizeOptions& options);
absl::StatusOr<Plan> PlanDequantize(const Source& source, DataType to);

}  // namespace narrowcast::checkpoint
