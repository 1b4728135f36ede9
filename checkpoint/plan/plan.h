// What becomes of each weight of a checkpoint. Making a plan reads no weights.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "narrowcast/checkpoint/model/calibration.h"
#include "narrowcast/checkpoint/model/model.h"
#include "narrowcast/checkpoint/plan/form.h"

namespace narrowcast::checkpoint {

// Writes one weight.
struct Step {
  // Whether it only copies bytes.
  bool IsCopy() const { return !scheme && !constant && input.IsVerbatim(); }

  Weight input;
  Encoding output;
  std::optional<LayerScheme> scheme;  // If the output is quantized.
  std::vector<size_t> fused;          // The steps that share its global scale, itself too.
  std::string joint;                  // What a loader joins it into, all in one scheme.
  std::optional<float> constant;      // The whole output, if it comes from no stored tensor.
  // By their numbers, the matrices that the caller has rounded, or else its own numbers for a plain
  // tensor. Each is a file with one tensor.
  std::map<int64_t, std::filesystem::path> rounded;
  std::optional<float> global_scale;  // Of those. It counts if all the fused steps agree on it.
};

struct Plan {
  std::vector<Step> steps;
  std::vector<Skipped> skipped;
  std::vector<std::string> notes;
  std::vector<Loader> loaders;  // Those that a quantized output is for.
  std::string config_text;
  std::optional<Calibration> calibration;
  files::SpellOption spell = files::AsMember;
};

// A quantized source gives the bytes that quantizing its dequantized bfloat16 copy would.
absl::StatusOr<Plan> PlanQuantize(const Source& source, const QuantizeOptions& options,
                                  const SpellOptions& spell);
absl::StatusOr<Plan> PlanDequantize(const Source& source, DataType to);
// For reading alone: a quantized checkpoint's layers that have NVFP4 inputs, each dequantized and
// followed by the scale that multiplies those inputs.
absl::StatusOr<Plan> PlanScaledInputs(const Source& source, DataType to);
// Casts a checkpoint that is not quantized.
absl::StatusOr<Plan> PlanConvert(const Source& source, DataType to);

}  // namespace narrowcast::checkpoint
