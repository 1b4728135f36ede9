// What the loaders are told of a selection, and which of them cannot take it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "narrowcast/client/checkpoint/selection.h"

namespace narrowcast::checkpoint {

// It names the layers that are quantized, so a layer that we do not know of stays as it is.
files::Json QuantizationConfig(const Architecture& architecture, std::span<const Layer> layers);

// Each starts with the name of a loader.
std::vector<std::string> LoaderWarnings(const Architecture& architecture,
                                        std::span<const Layer> layers);

}  // namespace narrowcast::checkpoint
