// What differs between architectures and no sweep can find, as data: the roles of layers, and what
// the loaders' sources say. Every pattern is a regular expression that must match the whole of a
// model_type, a family of schemes, or a layer's name as the checkpoint has it.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/checkpoint/architectures/loaders.h"

namespace narrowcast::checkpoint {

// Why a tensor is not quantized. The reason is for people, and only the cause decides anything.
struct Skip {
  enum class Cause : uint8_t {
    kOther,
    kNormOrEmbedding,
    kNotForLoaders,  // A loader would misread it.
    kUnlessIncluded,
    kUnusualName,
    kStackedExperts,
  };

  std::string reason;
  Cause cause = Cause::kOther;
};

// Layers that are not quantized.
struct PlainLayers {
  std::string_view layers;
  std::string_view reason;
  Skip::Cause cause = Skip::Cause::kUnlessIncluded;
};

// Layers with one parent that vLLM joins into one matrix, with one scheme and one global scale.
struct Fusion {
  std::string_view members;  // The last part of their names.
  std::string_view name;
  std::string_view parent;  // If it matters, how the parent's name ends, with the dot after it.
};

// Another name that vLLM has for a layer. `rewrite` is as for RE2::Replace.
struct Rename {
  std::string_view layers;
  std::string_view rewrite;
};

// What a loader makes of any of `layers` in any of `families`, which the sweep does not try.
struct LoaderLimit {
  Loader loader;
  Verdict verdict;
  std::string_view families;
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
  // Once split, the gate, up and down projections are experts.N.NAME.weight.
  std::array<std::string_view, 3> names = {"gate_proj", "up_proj", "down_proj"};
  bool transposed = false;  // Published with a row for each input. Either way is read.
  Quantized quantized = Quantized::kSplit;
  std::array<std::string_view, 3> other_names;  // Stored checkpoints may have these instead.
};

struct ArchitectureRow {
  std::string_view model_types;
  std::vector<PlainLayers> plain;  // The first that matches gives the reason.
  std::vector<Fusion> fusions;
  std::vector<Rename> renames;
  std::vector<LoaderLimit> limits;
  const StackedExperts* stacked = nullptr;
  bool packs_embedding = false;  // Both loaders have been seen to take its embedding quantized.
};

// Holds for every model.
const ArchitectureRow& CommonRow();
// A model takes each row that its model_type, or its text_config's, matches.
std::span<const ArchitectureRow> ArchitectureRows();

inline constexpr std::string_view kNarrowGate = "a narrow gate, which loaders build unquantized";

inline constexpr std::string_view kTokenEmbedding = "embed_tokens";
constexpr bool IsTokenEmbedding(std::string_view layer) { return layer.ends_with(kTokenEmbedding); }

// The last parts of names that are taken to be Linear layers.
extern const std::string_view kLinearNames;

}  // namespace narrowcast::checkpoint
