#include "narrowcast/client/checkpoint/layout.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "narrowcast/client/files/file.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

using files::Json;

constexpr auto kSchemeNames =
    std::to_array<std::string_view>({"fp8-channel", "fp8-block", "int8-channel", "mxfp4", "nvfp4"});

Json Arguments(const Scheme& scheme, std::string_view strategy, bool dynamic) {
  const Format& format = FormatOf(scheme.dtype);
  Json arguments = {{"num_bits", format.bits},
                    {"type", format.is_integer() ? "int" : "float"},
                    {"symmetric", true},
                    {"dynamic", dynamic},
                    {"strategy", strategy}};
  if (strategy.ends_with("group")) arguments["group_size"] = scheme.size;
  if (strategy == "block") arguments["block_structure"] = {scheme.size, scheme.size};
  return arguments;
}

}  // namespace

absl::StatusOr<Scheme> FindCheckpointScheme(std::string_view name) {
  absl::StatusOr<Scheme> scheme = FindScheme(name);
  if (!scheme.ok() || std::ranges::count(kSchemeNames, scheme->name) == 0) {
    return Invalid("a checkpoint's --scheme is one of ", absl::StrJoin(kSchemeNames, ", "),
                   ", not ", files::Quoted(name));
  }
  // As compressed-tensors does. It clips fewer weights than the OCP rule.
  if (IsMx(scheme->rule)) scheme->rule = ScaleRule::kMxEven;
  return scheme;
}

absl::Status RefuseForeignQuantization(const Source& source) {
  const auto refuse = [](std::string_view how) {
    return absl::UnimplementedError(
        absl::StrCat("the checkpoint is quantized ", how, ", which Narrowcast cannot read"));
  };
  for (const auto& [key, value] : source.config.items()) {
    if (files::At(value, kQuantizationConfig).is_null()) continue;
    return refuse("by a quantization_config under " + files::Quoted(key));
  }
  if (files::At(source.config, "quantization").is_object()) return refuse("in MLX's layout");
  for (const auto& [name, tool] : {std::pair("hf_quant_config.json", "Model Optimizer"),
                                   {"quantize_config.json", "GPTQ"},
                                   {"quant_config.json", "AWQ"}}) {
    if (std::ranges::count(source.other_files, name) == 0) continue;
    return refuse(absl::StrCat("in ", tool, "'s layout, as ", name, " says"));
  }
  return absl::OkStatus();
}

Json QuantizationConfig(const Scheme& scheme, const std::vector<std::string>& ignored,
                        bool activations) {
  Json group = {{"targets", {"Linear"}}};
  if (IsPacked(scheme)) {
    const bool mx = IsMx(scheme.rule);
    group["format"] = mx ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized";
    group["weights"] = Arguments(scheme, mx ? "group" : "tensor_group", false);
    group["weights"]["scale_dtype"] = mx ? "torch.uint8" : "torch.float8_e4m3fn";
  } else {
    const bool tiles = scheme.blocks == Scheme::Blocks::kTile;
    group["format"] = FormatOf(scheme.dtype).is_integer() ? "int-quantized" : "float-quantized";
    group["weights"] = Arguments(scheme, tiles ? "block" : "channel", false);
    if (activations)
      group["input_activations"] = Arguments(scheme, tiles ? "group" : "token", true);
  }
  return {{"quant_method", "compressed-tensors"},
          {"quantization_status", "compressed"},
          {"format", group["format"]},
          {"config_groups", {{"group_0", group}}},
          {"ignore", ignored}};
}

}  // namespace narrowcast::checkpoint
