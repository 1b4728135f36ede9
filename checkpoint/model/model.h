// The model that a checkpoint holds: its weights as plain numbers, whatever their layout.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "narrowcast/checkpoint/architectures/architecture_table.h"
#include "narrowcast/checkpoint/model/weight.h"

namespace narrowcast::checkpoint {

using Weights = std::map<std::string, Weight>;

struct Skipped {
  std::string name;
  Skip why;
};

struct Model {
  Weights weights;
  std::string config_text;  // With no quantization_config.
  std::vector<Skipped> skipped;
  // Those of the key and value cache too. They mean nothing without a quantization_config.
  std::vector<Weight> activation_scales;
};

bool IsQuantized(const Source& source);

// Quantized weights get the type `to`, and the others keep theirs. It refuses a checkpoint that has
// anything quantized which no layout reads, since that would stay behind as wrong numbers.
absl::StatusOr<Model> ReadModel(const Source& source, DataType to);

// Gives the type `to` to the float weights and to the config. The float32 weights of a 16-bit model
// keep theirs, since they are the ones that need it.
void Recast(DataType to, Model& model);

// The text of a config, with `to` in place of each float type that it states.
std::string WithStatedType(std::string config_text, DataType to);

}  // namespace narrowcast::checkpoint
