// What differs between architectures, as data. Every pattern is a regular expression that must
// match the whole of a model_type, a scheme's name, or a layer's name as the checkpoint has it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace narrowcast::checkpoint {

// Layers that are not quantized.
struct PlainLayers {
  enum class Include : uint8_t { kNever, kAllowed };

  std::string_view layers;
  std::string_view reason;
  Include include = Include::kAllowed;  // Whether --include overrides it.
};

// Layers with one parent that vLLM joins into one matrix, with one scheme and one global scale.
struct Fusion {
  std::string_view members;  // The last part of their names.
  std::string_view name;
};

// Another name that a loader has for a layer. `rewrite` is as for RE2::Replace.
struct Rename {
  std::string_view layers;
  std::string_view rewrite;
};

// A loader cannot take a checkpoint that has any of `layers` in any of `schemes`. The name of an
// 8-bit scheme ends in " (weights only)" if it is that.
struct LoaderLimit {
  std::string_view loader;
  std::string_view schemes;
  std::string_view layers;
  std::string_view reason;
};

// Experts that are published as two 3-D tensors for each layer: the gate and up projections
// together, and the down projection.
struct StackedExperts {
  enum class Quantized : uint8_t {
    kSplit,        // Into a matrix for each projection, if they are to be quantized.
    kAlwaysSplit,  // Even if not, since transformers builds them so under any quantization_config.
    kGptOss,       // Only in its own layout.
  };

  std::string_view gate_up;  // What follows the name of the module that has the experts.
  std::string_view down;
  std::string_view gate_name;  // Once split: experts.N.NAME.weight.
  std::string_view up_name;
  std::string_view down_name;
  bool transposed = false;  // Published with a row for each input. Either way is read.
  Quantized quantized = Quantized::kSplit;
};

struct ArchitectureRow {
  std::string_view model_types;
  std::vector<PlainLayers> plain;  // The first that matches gives the reason.
  std::vector<Fusion> fusions;
  std::vector<Rename> renames;
  std::vector<LoaderLimit> limits;
  const StackedExperts* stacked = nullptr;
};

// Holds for every model.
const ArchitectureRow& CommonRow();
// A model takes each row that its model_type, or its text_config's, matches.
std::span<const ArchitectureRow> ArchitectureRows();

// The last parts of names that are taken to be Linear layers.
extern const std::string_view kLinearNames;

}  // namespace narrowcast::checkpoint
