// The stored scales of what a loader quantizes as it runs: a layer's inputs, and the cache of keys
// and values. Their names and formulas are those of compressed-tensors.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace narrowcast::checkpoint {

struct RunTimeScale {
  std::string name;
  float value = 1;
};

// Any tool's, of either kind.
bool IsRunTimeScale(std::string_view name);
bool IsCacheScale(std::string_view name);

// `layer` has NVFP4 inputs. Its scale multiplies them, so it is the reciprocal of the engine's.
std::string InputScaleName(std::string_view layer);
RunTimeScale InputScale(std::string_view layer, float largest_input);

// The attention module, if this weight makes its keys.
std::optional<std::string_view> AttentionOfKeys(std::string_view weight);
RunTimeScale KeyScale(std::string_view attention, float largest_key);
RunTimeScale ValueScale(std::string_view attention, float largest_value);

}  // namespace narrowcast::checkpoint
