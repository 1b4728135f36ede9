// How compressed-tensors, which vLLM and transformers load, stores each scheme.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/client/checkpoint/source.h"
#include "narrowcast/client/files/json.h"
#include "narrowcast/kernels/schemes.h"

namespace narrowcast::checkpoint {

// After a module's name.
inline constexpr std::string_view kWeight = ".weight";
inline constexpr std::string_view kPackedWeight = ".weight_packed";
inline constexpr std::string_view kScale = ".weight_scale";
inline constexpr std::string_view kGlobalScale = ".weight_global_scale";  // The reciprocal of ours.
inline constexpr std::string_view kDeepSeekScale = ".weight_scale_inv";   // A plain scale.

inline constexpr std::string_view kQuantizationConfig = "quantization_config";

// A scheme that checkpoints have, with the rule that they use.
absl::StatusOr<Scheme> FindCheckpointScheme(std::string_view name);

// For a checkpoint whose config has no quantization_config of its own, but that says elsewhere that
// it is quantized.
absl::Status RefuseForeignQuantization(const Source& source);

// Two 4-bit values to a uint8.
inline bool IsPacked(const Scheme& scheme) { return FormatOf(scheme.dtype).bits < 8; }

// `ignored` are the modules with matrices that were left as they are. `activations` asks the loader
// to quantize those too, at run time, where the scheme usually does.
files::Json QuantizationConfig(const Scheme& scheme, const std::vector<std::string>& ignored,
                               bool activations);

}  // namespace narrowcast::checkpoint
