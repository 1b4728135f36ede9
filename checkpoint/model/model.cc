#include "narrowcast/checkpoint/model/model.h"

#include <algorithm>
#include <set>

#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/checkpoint/model/run_time_scales.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

absl::Status RefuseForeignQuantization(const Source& source) {
  const auto refuse = [](std::string_view how) {
    return absl::UnimplementedError(
        absl::StrCat("the checkpoint is quantized ", how, ", which Narrowcast cannot read"));
  };
  if (IsQuantized(source)) {
    const files::Json& config = files::At(source.config, kQuantizationConfig);
    const std::string method = files::StringOf(files::At(config, "quant_method"));
    if (method != "compressed-tensors" && method != "fp8" && method != "mxfp4") {
      return refuse("with the quant_method " + files::Quoted(method));
    }
    const bool rotated = !files::At(config, "transform_config").empty();
    return rotated ? refuse("after the rotations of a transform_config") : absl::OkStatus();
  }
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

// For a tensor of a quantized checkpoint that no layout has taken.
absl::Status CheckIsPlain(const TensorInfo& tensor) {
  static const LazyRE2 kComponent{
      R"((?s).*(\.weight_(packed|scale|scale_2|global_scale|zero_point|shape)|_scale_inv|_proj_scales?))"};
  if (tensor.name.ends_with(".bitmask")) {
    return Unreadable(tensor, "is stored with a sparsity bitmask");
  }
  if (tensor.name.ends_with(".weight_g_idx")) {
    return Unreadable(tensor, "reorders its weight's groups, which Narrowcast cannot read");
  }
  if (RE2::FullMatch(tensor.name, *kComponent)) {
    return Unreadable(tensor, "belongs to no layout that Narrowcast can read");
  }
  const bool fp8 = IsValid(tensor.type)
                       ? FormatOf(tensor.type).is_float() && FormatOf(tensor.type).bits == 8
                       : tensor.foreign_type.starts_with("F8_");
  if (fp8 || (tensor.type == DataType::kInt8 && tensor.shape.size() > 1)) {
    return Unreadable(tensor, "is quantized, but has no scale under a known name");
  }
  return absl::OkStatus();
}

absl::Status AddWeight(Weight weight, Model& model) {
  const std::string name = weight.name;
  if (model.weights.emplace(name, std::move(weight)).second) return absl::OkStatus();
  return Invalid("two tensors would be named ", files::Quoted(name));
}

// Returns the names of the tensors that the layouts took.
absl::StatusOr<std::set<std::string>> AddQuantized(const Source& source, DataType to,
                                                   Model& model) {
  std::set<std::string> taken;
  for (const auto& [name, tensor] : source.tensors) {
    for (const Layout* layout : Layouts()) {
      ABSL_ASSIGN_OR_RETURN(std::optional<Weight> weight, layout->Recognize(source, tensor, to));
      if (!weight) continue;
      for (const TensorInfo& part : weight->parts[0].matrix.encoding->tensors)
        taken.insert(part.name);
      ABSL_RETURN_IF_ERROR(AddWeight(*std::move(weight), model));
    }
  }
  return taken;
}

}  // namespace

bool IsQuantized(const Source& source) {
  return !files::At(source.config, kQuantizationConfig).is_null();
}

absl::StatusOr<Model> ReadModel(const Source& source, DataType to) {
  ABSL_RETURN_IF_ERROR(RefuseForeignQuantization(source));
  const bool quantized = IsQuantized(source);
  Model model{.config_text = files::WithMember(source.config_text, kQuantizationConfig, nullptr)};
  std::set<std::string> taken;
  if (quantized) {
    ABSL_ASSIGN_OR_RETURN(taken, AddQuantized(source, to, model));
  }
  for (const auto& [name, tensor] : source.tensors) {
    if (taken.contains(name)) continue;
    if (quantized && IsRunTimeScale(name)) {
      model.activation_scales.push_back(Weight::Whole(tensor, Encoding::Plain(tensor)));
      continue;
    }
    if (quantized) ABSL_RETURN_IF_ERROR(CheckIsPlain(tensor));
    ABSL_RETURN_IF_ERROR(AddWeight(Weight::Whole(tensor, Encoding::Plain(tensor)), model));
  }
  return model;
}

void Recast(DataType to, Model& model) {
  int64_t float32_lead = 0;  // In stored elements, over the 16-bit types.
  for (const auto& [name, weight] : model.weights) {
    const Encoding& stored = *weight.parts[0].matrix.encoding;
    if (!IsWideFloat(stored.type)) continue;
    float32_lead += (stored.type == DataType::kFloat32 ? 1 : -1) * stored.rows * stored.columns;
  }
  for (auto& [name, weight] : model.weights) {
    if (!IsWideFloat(weight.type) || weight.type == to) continue;
    if (weight.type == DataType::kFloat32 && float32_lead < 0) {
      model.skipped.push_back({name, {"float32 in a 16-bit model, so it stays float32"}});
    } else {
      static_cast<TensorInfo&>(weight) = TensorInfo::Of(name, to, weight.shape);
    }
  }
  model.config_text = WithStatedType(std::move(model.config_text), to);
}

std::string WithStatedType(std::string config_text, DataType to) {
  // At any depth, since a multimodal config has one for each of its models.
  const auto is_stated_type = [](std::string_view key, std::string_view value) {
    return (key == "dtype" || key == "torch_dtype") &&
           (value == "bfloat16" || value == "float16" || value == "float32");
  };
  return files::WithStrings(std::move(config_text), is_stated_type, Name(to));
}

}  // namespace narrowcast::checkpoint
