// What the loaders are told of a selection.
#pragma once

#include "narrowcast/checkpoint/plan/form.h"

namespace narrowcast::checkpoint {

inline constexpr std::string_view kCacheScheme = "kv_cache_scheme";

// It names the layers that are quantized, so a layer that we do not know of stays as it is. Its
// member "narrowcast" records how the checkpoint was made, and for which loaders.
files::Json QuantizationConfig(const Source& source, const Architecture& architecture,
                               const Form& form, const QuantizeOptions& options);

}  // namespace narrowcast::checkpoint
