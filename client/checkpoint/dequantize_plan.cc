#include <algorithm>
#include <set>

#include "absl/strings/strip.h"
#include "narrowcast/client/checkpoint/layout.h"
#include "narrowcast/client/checkpoint/plan.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

using files::At;
using files::Json;
using files::Quoted;

absl::Status Unsupported(const std::string& module, std::string_view what) {
  return absl::UnimplementedError(absl::StrCat("layer ", Quoted(module), " ", what));
}

// The blocks that the config names. A scale's shape alone cannot tell them if the last are partial.
std::vector<Shape> StatedBlocks(const Json& config) {
  std::vector<Shape> blocks;
  const auto add = [&](const Json& value) {
    const Shape block = files::IntegersOf(value).value_or(Shape{});
    if (block.size() == 2 && block[0] > 0 && block[1] > 0) blocks.push_back(block);
  };
  add(At(config, "weight_block_size"));
  for (const Json& group : At(config, "config_groups")) {
    add(At(At(group, "weights"), "block_structure"));
    add(Json::array({1, At(At(group, "weights"), "group_size")}));
  }
  for (const Shape& usual : {Shape{1, -1}, Shape{-1, -1}, Shape{128, 128}}) blocks.push_back(usual);
  return blocks;
}

absl::StatusOr<Step> DequantizeStep(const Source& source, const std::string& module,
                                    const StoredTensor& scale, const std::vector<Shape>& blocks,
                                    DataType to) {
  const auto find = [&](std::string_view suffix) {
    return source.Find(absl::StrCat(module, suffix));
  };
  const StoredTensor* const packed = find(kPackedWeight);
  Step step{
      .kind = Step::Kind::kDequantize,
      .input = packed != nullptr ? packed : find(kWeight),
      .module = module,
      .scale_type = scale.type() == DataType::kUint8 ? DataType::kFloat8E8m0fnu : scale.type(),
      .scale = &scale,
      .global_scale = find(kGlobalScale)};
  if (step.input == nullptr || step.input->shape.size() != 2)
    return Unsupported(module, "has a scale but no matrix");
  if (find(".weight_zero_point") != nullptr || find(".weight_g_idx") != nullptr ||
      find(".weight_scale_2") != nullptr) {
    return Unsupported(
        module, "has zero points, a group index or a second scale, which no supported scheme has");
  }
  const DataType stored = step.input->type();
  const bool known = packed != nullptr ? stored == DataType::kUint8
                                       : stored == DataType::kInt8 ||
                                             (IsValid(stored) && FormatOf(stored).is_float() &&
                                              FormatOf(stored).bits == 8);
  if (!known)
    return Unsupported(
        module, "is stored as " + Quoted(step.input->dtype) + ", not as FP8, INT8 or packed FP4");
  const bool valid_global =
      step.global_scale == nullptr || (step.global_scale->type() == DataType::kFloat32 &&
                                       step.global_scale->bytes == sizeof(float));
  if (!IsValid(step.scale_type) || !FormatOf(step.scale_type).is_float() ||
      FormatOf(step.scale_type).bits < 8 || !valid_global) {
    return Unsupported(module, "has scales of an unexpected type");
  }
  step.narrow_type = packed != nullptr ? DataType::kFloat4E2m1fn : stored;
  step.shape = {step.input->shape[0], step.input->shape[1] * (packed != nullptr ? 2 : 1)};
  const auto block = std::ranges::find_if(blocks, [&](const Shape& candidate) {
    const Shape wanted = ScaleShape(step.shape, candidate);
    return scale.shape.size() == 2
               ? scale.shape == wanted
               : wanted[1] == 1 && ElementCount(scale.shape).value_or(-1) == wanted[0];
  });
  if (block == blocks.end()) {
    return Unsupported(
        module, absl::StrCat("has shape ", ShapeToString(step.shape), ", but scales of shape ",
                             ShapeToString(scale.shape), " that fit no block in the config"));
  }
  step.block_shape = *block;
  step.outputs = {files::MakeEntry(absl::StrCat(module, kWeight), to, step.shape)};
  return step;
}

// These describe quantized activations, and mean nothing in the output.
bool IsActivationScale(std::string_view name) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{".input_scale", ".input_global_scale",
                                              ".input_zero_point", ".activation_scale", ".q_scale",
                                              ".k_scale", ".v_scale", ".kv_scale"},
      [&](std::string_view suffix) { return name.ends_with(suffix); });
}

}  // namespace

absl::StatusOr<Plan> PlanDequantize(const Source& source, DataType to) {
  if (!IsWideFloat(to)) return Invalid("--to must be bfloat16, float16 or float32, not ", Name(to));
  const Json& config = At(source.config, kQuantizationConfig);
  const std::string method = files::StringOf(At(config, "quant_method"));
  if (config.is_null()) NARROWCAST_RETURN_IF_ERROR(RefuseForeignQuantization(source));
  if (config.is_null())
    return absl::FailedPreconditionError(
        "the checkpoint is not quantized: its config has no quantization_config");
  if (method != "compressed-tensors" && method != "fp8") {
    return absl::UnimplementedError("quant_method is " + Quoted(method) +
                                    ", but must be compressed-tensors or fp8");
  }
  if (!At(config, "transform_config").empty())
    return absl::UnimplementedError("the weights are rotated by a transform_config");

  Plan plan;
  const std::vector<Shape> blocks = StatedBlocks(config);
  std::set<const StoredTensor*> used;
  for (const auto& [name, tensor] : source.tensors) {
    std::string_view module = name;
    if (!absl::ConsumeSuffix(&module, kScale) && !absl::ConsumeSuffix(&module, kDeepSeekScale))
      continue;
    absl::StatusOr<Step> step = DequantizeStep(source, std::string(module), tensor, blocks, to);
    if (!step.ok()) return step.status();
    used.insert({step->input, step->scale, step->global_scale});
    plan.steps.push_back(*std::move(step));
  }
  for (const auto& [name, tensor] : source.tensors) {
    if (used.contains(&tensor)) continue;
    if (IsActivationScale(name)) {
      plan.skipped.push_back({name, "dropped: a scale for activations"});
    } else if (name.ends_with(".bitmask")) {
      return Unsupported(name, "is stored with a sparsity bitmask");
    } else if (name.ends_with(kPackedWeight) || tensor.dtype.starts_with("F8_") ||
               (tensor.type() == DataType::kInt8 && tensor.shape.size() > 1)) {
      return Unsupported(name, "is quantized, but has no scale under a known name");
    } else {
      plan.steps.push_back(CopyStep(tensor));
    }
  }
  plan.config_text = files::WithMember(source.config_text, kQuantizationConfig, nullptr);
  for (const std::string_view key : {"torch_dtype", "dtype"}) {
    const Json& stated = At(source.config, key);
    if (stated.is_string() && files::StringOf(stated) != Name(to)) {
      plan.config_text = files::WithMember(plan.config_text, key, Name(to));
    }
  }
  return plan;
}

}  // namespace narrowcast::checkpoint
