#include "narrowcast/checkpoint/plan/loader_config.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "narrowcast/checkpoint/model/experts.h"
#include "narrowcast/checkpoint/plan/targets.h"
#include "narrowcast/engine/version.h"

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
  if (scheme.rule == ScaleRule::kNvfp4 && activations) {
    arguments["dynamic"] =
        "local";  // The blocks' scales are found at run time, and the global not.
    arguments["observer"] = "static_minmax";
  }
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
    auto group = std::ranges::find(groups, layer.scheme->Label(),
                                   [](const ConfigGroup& each) { return each.scheme.Label(); });
    if (group == groups.end()) group = groups.insert(group, {*layer.scheme});
    for (std::string& name : architecture.Names(layer.name)) group->names.insert(std::move(name));
    group->has_experts = group->has_experts || ExpertsOwner(layer.name).has_value();
  }
  std::ranges::stable_partition(groups, &ConfigGroup::has_experts);
  return groups;
}

Json GroupConfig(const LayerScheme& scheme, const std::vector<std::string>& targets) {
  Json group = {{"targets", targets},
                {"format", scheme.layout->FormatName(scheme)},
                {"weights", ArgumentsFor(scheme, false)}};
  if (scheme.activations) group["input_activations"] = ArgumentsFor(scheme, true);
  return group;
}

// transformers reads all the weights that it splits or joins as if they were in the experts' group,
// and drops the unquantized ones unless that group is FP8. So where no experts are quantized, it is
// given an FP8 group that mentions them and matches nothing.
bool NeedsEmptyExpertsGroup(const Architecture& architecture, std::span<const Layer> layers,
                            std::span<const ConfigGroup> groups) {
  const auto is_fp8 = [](const ConfigGroup& group) {
    return group.scheme.dtype == DataType::kFloat8E4m3fn;
  };
  const auto is_expert = [](const Layer& layer) { return ExpertsOwner(layer.name).has_value(); };
  return !groups[0].has_experts && !std::ranges::all_of(groups, is_fp8) &&
         (architecture.converts() || std::ranges::any_of(layers, is_expert));
}

Json CompressedTensorsConfig(const Architecture& architecture, const Form& form,
                             std::span<const ConfigGroup> groups) {
  const std::vector<Layer>& layers = form.selection.layers;
  std::set<std::string> all_names;
  // Nothing here needs the list, but older loaders refuse a layer that is in neither it nor a
  // group.
  std::set<std::string> ignored = {"lm_head"};
  for (const Layer& layer : layers) {
    if (!layer.is_matrix()) continue;
    for (std::string& name : architecture.Names(layer.name)) all_names.insert(std::move(name));
    if (!layer.scheme) ignored.insert(layer.name);
  }
  const Targets targets(all_names);
  std::vector<Json> listed;
  if (NeedsEmptyExpertsGroup(architecture, layers, groups)) {
    listed.push_back(GroupConfig(LayerScheme::PlainFp8(), {"re:^no_experts_are_quantized$"}));
  }
  std::set<std::string_view> formats;
  for (const auto& [scheme, names, has_experts] : groups) {
    std::vector<std::string> patterns = targets.For(names);
    // vLLM gives some models' embedding no name, and so finds it only by its class.
    if (architecture.packs_embedding() && std::ranges::any_of(names, IsTokenEmbedding)) {
      patterns.emplace_back("Embedding");
    }
    listed.push_back(GroupConfig(scheme, patterns));
    formats.insert(scheme.layout->FormatName(scheme));
    for (const std::string& name : names)
      ignored.erase(name.ends_with("lm_head") ? "lm_head" : name);
  }
  // transformers refuses a group with a member that it does not know, and shows the member. vLLM
  // passes over it.
  if (form.misread_by_transformers) listed[0]["not_for_transformers"] = "written for vLLM alone";
  Json config = {{"quant_method", "compressed-tensors"},
                 {"quantization_status", "compressed"},
                 {"format", formats.size() == 1 ? *formats.begin() : "mixed-precision"},
                 {"ignore", ignored}};
  for (size_t i = 0; i < listed.size(); ++i) {
    config["config_groups"][absl::StrCat("group_", i)] = std::move(listed[i]);
  }
  return config;
}

// transformers decompresses on the first call of the whole model. That is too late for
// sentence-transformers, which calls `forward`, and for `generate` with an encoder. Decompressing
// as it loads ties the model to the device that it was loaded on, so no other model is asked to.
bool IsCalledInParts(const Source& source) {
  const Json& config = source.config;
  const bool headless =
      std::ranges::any_of(files::At(config, "architectures"), [](const Json& each) {
        const std::string name = files::StringOf(each);
        return name.ends_with("Model") && !name.ends_with("HeadModel");
      });
  return headless || files::At(config, "is_encoder_decoder") == true ||
         std::ranges::count(source.other_files, "modules.json") > 0 ||
         config.contains("sentence_transformers") ||
         config.contains("sbert_ce_default_activation_function");
}

}  // namespace

Json QuantizationConfig(const Source& source, const Architecture& architecture, const Form& form,
                        const QuantizeOptions& options) {
  const std::vector<ConfigGroup> groups = ConfigGroups(architecture, form.selection.layers);
  Json config = groups[0].scheme.layout->traits().config == Layout::Config::kGptOss
                    ? GptOssConfig()
                    : CompressedTensorsConfig(architecture, form, groups);
  if (config.contains("config_groups") && IsCalledInParts(source)) config["dequantize"] = true;
  if (!options.largest_cached.empty()) {
    config[kCacheScheme] = {{"num_bits", 8},
                            {"type", "float"},
                            {"strategy", "tensor"},
                            {"symmetric", true},
                            {"dynamic", false}};
  }
  Json& record = config["narrowcast"] = {{"version", kVersion}, {"loaders", Json::array()}};
  for (const Loader loader : form.loaders) record["loaders"].push_back(NameOf(loader).key);
  if (form.untested) record["untested"] = true;
  if (options.searches()) record["search"] = true;
  if (!options.calibration.empty()) record["calibrated"] = true;
  if (options.compressed) record["compressed"] = true;
  return config;
}

}  // namespace narrowcast::checkpoint
