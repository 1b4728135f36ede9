// Decides which layers of a model are quantized, and in which scheme.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "narrowcast/checkpoint/architectures/architecture.h"
#include "narrowcast/checkpoint/model/model.h"
#include "narrowcast/checkpoint/plan/layer_scheme.h"

namespace narrowcast::checkpoint {

struct Layer {
  std::string name;  // The weight's, without ".weight".
  const Weight* weight = nullptr;
  std::optional<LayerScheme> scheme;
  Skip skip;              // Why it has no scheme.
  bool included = false;  // It has a scheme only because the user has included it.
  size_t choice = 0;      // The place in ParseSchemes' list of the scheme that was asked for it.

  // Whether it could be a Linear layer, going by its shape.
  bool is_matrix() const { return weight->shape.size() == 2 && name != weight->name; }
};

struct Selection {
  std::vector<Layer> layers;  // One for each weight, in their order.
  std::vector<std::string> notes;
};

// What a loader joins the layer into: a fused matrix, or the experts of a mixture.
std::string JointName(const Architecture& architecture, std::string_view layer);

// Layers that a loader joins, and the experts of a layer, all get one scheme or none.
absl::StatusOr<Selection> Select(const Weights& weights, const Architecture& architecture,
                                 const files::Json& config, const QuantizeOptions& options);

}  // namespace narrowcast::checkpoint
