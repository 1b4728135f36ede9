#include "narrowcast/client/checkpoint/loader_config.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "narrowcast/client/checkpoint/experts.h"
#include "narrowcast/client/checkpoint/targets.h"

namespace narrowcast::checkpoint {
namespace {

using files::Json;

// compressed-tensors' QuantizationArgs.
Json ArgumentsFor(const Scheme& scheme, bool activations) {
  const Format& format = FormatOf(scheme.dtype);
  Json arguments = {{"num_bits", format.bits},
                    {"type", format.is_integer() ? "int" : "float"},
                    {"symmetric", scheme.rule != ScaleRule::kMinmax},
                    {"dynamic", activations}};
  if (scheme.blocks == Scheme::Blocks::kChannel) {
    arguments["strategy"] = activations ? "token" : "channel";
    if (!activations && format.is_integer())
      arguments["group_size"] = -1;  // vLLM's experts read it.
  } else if (scheme.blocks == Scheme::Blocks::kTile && !activations) {
    arguments["strategy"] = "block";
    arguments["block_structure"] = {scheme.size, scheme.size};
  } else {
    arguments["strategy"] = scheme.rule == ScaleRule::kNvfp4 ? "tensor_group" : "group";
    arguments["group_size"] = scheme.size;
  }
  if (IsMx(scheme.rule)) arguments["scale_dtype"] = "torch.uint8";
  if (scheme.rule == ScaleRule::kNvfp4) arguments["scale_dtype"] = "torch.float8_e4m3fn";
  if (scheme.rule == ScaleRule::kMinmax) arguments["zp_dtype"] = "torch.int8";
  return arguments;
}

// As gpt-oss is published.
Json GptOssConfig() {
  return {
      {"quant_method", "mxfp4"},
      {"modules_to_not_convert",
       {"model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"}}};
}

struct ConfigGroup {
  LayerScheme scheme;
  std::set<std::string> names;
  bool has_experts = false;
};

// transformers takes the first group that mentions experts for theirs, so that one comes first.
std::vector<ConfigGroup> ConfigGroups(const Architecture& architecture,
                                      std::span<const Layer> layers) {
  std::vector<ConfigGroup> groups;
  for (const Layer& layer : layers) {
    if (!layer.scheme) continue;
    auto group = std::ranges::find(groups, layer.scheme->name,
                                   [](const ConfigGroup& each) { return each.scheme.name; });
    if (group == groups.end()) group = groups.insert(group, {*layer.scheme});
    for (std::string& name : architecture.Names(layer.name)) group->names.insert(std::move(name));
    group->has_experts = group->has_experts || ExpertsOwner(layer.name).has_value();
  }
  std::ranges::stable_partition(groups, &ConfigGroup::has_experts);
  return groups;
}

// transformers reads every layer's experts in one way. Only its way for FP8 passes plain ones on.
bool TransformersMisreadsExperts(const Architecture& architecture, std::span<const Layer> layers) {
  const StackedExperts* const stacked = architecture.stacked();
  if (stacked != nullptr && stacked->quantized != StackedExperts::Quantized::kSplit) return false;
  const std::vector<ConfigGroup> groups = ConfigGroups(architecture, layers);
  const auto mentioned = std::ranges::find_if(groups, [](const ConfigGroup& group) {
    return std::ranges::any_of(
        group.names, [](const std::string& name) { return absl::StrContains(name, "experts"); });
  });
  const LayerScheme& assumed = (mentioned == groups.end() ? groups[0] : *mentioned).scheme;
  return std::ranges::any_of(layers, [&](const Layer& layer) {
    if (!layer.is_matrix() || !ExpertsOwner(layer.name) || architecture.FindPlain(layer.name)) {
      return false;
    }
    return layer.scheme ? layer.scheme->name != assumed.name
                        : assumed.dtype != DataType::kFloat8E4m3fn;
  });
}

}  // namespace

Json QuantizationConfig(const Architecture& architecture, std::span<const Layer> layers) {
  const std::vector<ConfigGroup> groups = ConfigGroups(architecture, layers);
  if (groups[0].scheme.layout == &GptOssLayout()) return GptOssConfig();
  std::set<std::string> all_names;
  // Nothing here needs the list, but older loaders refuse a layer that is in neither it nor a
  // group.
  std::set<std::string> ignored = {"lm_head"};
  for (const Layer& layer : layers) {
    if (!layer.is_matrix()) continue;
    for (std::string& name : architecture.Names(layer.name)) {
      if (layer.scheme && name.ends_with("lm_head")) ignored.erase("lm_head");
      all_names.insert(std::move(name));
    }
    if (!layer.scheme) ignored.insert(layer.name);
  }
  const Targets targets(all_names);
  Json config = {{"quant_method", "compressed-tensors"},
                 {"quantization_status", "compressed"},
                 {"ignore", ignored}};
  std::set<std::string_view> formats;
  for (size_t i = 0; i < groups.size(); ++i) {
    const LayerScheme& scheme = groups[i].scheme;
    Json& group = config["config_groups"][absl::StrCat("group_", i)];
    group = {{"targets", targets.For(groups[i].names)},
             {"format", *formats.insert(scheme.layout->FormatName(scheme)).first},
             {"weights", ArgumentsFor(scheme, false)}};
    if (scheme.activations) group["input_activations"] = ArgumentsFor(scheme, true);
  }
  config["format"] = formats.size() == 1 ? *formats.begin() : "mixed-precision";
  return config;
}

std::vector<std::string> LoaderWarnings(const Architecture& architecture,
                                        std::span<const Layer> layers) {
  std::vector<std::string> warnings;
  const auto warn = [&](std::string_view loader, const auto&... words) {
    warnings.push_back(absl::StrCat(loader, " cannot load this checkpoint rightly: ", words...));
  };
  std::set<const LoaderLimit*> reported;
  for (const Layer& layer : layers) {
    if (!layer.scheme) continue;
    const std::string label = layer.scheme->Label();
    for (const LoaderLimit* limit : architecture.Limits(layer.name, label)) {
      if (!reported.insert(limit).second) continue;
      warn(limit->loader, limit->reason, ", and ", files::Quoted(layer.name), " is ", label);
    }
  }
  if (TransformersMisreadsExperts(architecture, layers)) {
    warn("transformers",
         "it needs all experts in one scheme, and takes unquantized ones only "
         "beside FP8");
  }
  return warnings;
}

}  // namespace narrowcast::checkpoint
