#include "narrowcast/checkpoint/plan/measured.h"

#include <algorithm>
#include <cmath>

#include "narrowcast/checkpoint/model/run_time_scales.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

// It goes into the file of `beside`.
Step ScaleStep(const RunTimeScale& scale, const Weight& beside) {
  const TensorInfo info = TensorInfo::Of(scale.name, DataType::kFloat32, {1});
  return {.input = {info, beside.origin}, .output = Encoding::Plain(info), .constant = scale.value};
}

absl::Status CheckMagnitude(std::string_view weight, float largest) {
  if (largest >= 0 && std::isfinite(largest)) return absl::OkStatus();
  return Invalid("the activations at ", files::Quoted(weight), " reach ", largest,
                 "; look for NaN, inf or huge values in the weights before it");
}

}  // namespace

absl::StatusOr<std::vector<Step>> QuantizeInputs(const Architecture& architecture,
                                                 const QuantizeOptions& options,
                                                 std::span<Layer> layers,
                                                 std::vector<std::string>& notes) {
  std::vector<Step> steps;
  if (options.largest_inputs.empty()) return steps;
  std::map<std::string, float> shared;  // By the name of a fused matrix.
  std::map<std::string, std::vector<Layer*>> groups;
  for (Layer& layer : layers) {
    if (!layer.scheme || layer.scheme->rule != ScaleRule::kNvfp4) continue;
    groups[JointName(architecture, layer.name)].push_back(&layer);
    const auto found = options.largest_inputs.find(layer.weight->name);
    if (found == options.largest_inputs.end()) continue;
    ABSL_RETURN_IF_ERROR(CheckMagnitude(found->first, found->second));
    float& largest = shared[architecture.FusedName(layer.name)];
    largest = std::max(largest, found->second);
  }
  std::vector<Layer*> left;
  for (const auto& [name, group] : groups) {
    const bool measured = std::ranges::all_of(group, [&](const Layer* layer) {
      return options.largest_inputs.contains(layer->weight->name);
    });
    for (Layer* layer : group) {
      layer->scheme->activations = measured;
      if (measured) {
        const float largest = shared.at(architecture.FusedName(layer->name));
        steps.push_back(ScaleStep(InputScale(layer->name, largest), *layer->weight));
      } else {
        left.push_back(layer);
      }
    }
  }
  if (!left.empty()) {
    notes.push_back(
        absl::StrCat(left.size(), " nvfp4 layers, such as ", files::Quoted(left[0]->name),
                     ", keep 16-bit activations, since their inputs were not measured"));
  }
  return steps;
}

absl::StatusOr<std::vector<Step>> QuantizeCache(const Weights& weights,
                                                const QuantizeOptions& options) {
  std::vector<Step> steps;
  for (const auto& [name, largest] : options.largest_cached) {
    const std::optional<std::string_view> attention = AttentionOfKeys(name);
    const auto weight = weights.find(name);
    if (!attention || weight == weights.end()) {
      return Invalid(files::Quoted(name), " is no weight that makes the keys of a cache");
    }
    const auto [key, value] = largest;
    ABSL_RETURN_IF_ERROR(CheckMagnitude(name, key));
    ABSL_RETURN_IF_ERROR(CheckMagnitude(name, value));
    steps.push_back(ScaleStep(KeyScale(*attention, key), weight->second));
    steps.push_back(ScaleStep(ValueScale(*attention, value), weight->second));
  }
  return steps;
}

}  // namespace narrowcast::checkpoint
