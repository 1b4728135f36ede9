#include "narrowcast/checkpoint/plan/plan.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/model/experts.h"
#include "narrowcast/checkpoint/model/run_time_scales.h"
#include "narrowcast/checkpoint/plan/loader_config.h"
#include "narrowcast/checkpoint/plan/measured.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

Step PlainStep(const Weight& weight) { return {weight, Encoding::Plain(weight)}; }

// Its scales have the type of `narrowed`, which is the weight as it would be stored unquantized.
Step QuantizeStep(const Weight& weight, const Weight& narrowed, const LayerScheme& scheme) {
  Step step{.input = weight.shape.size() == 3 ? TransposeStack(weight) : weight, .scheme = scheme};
  const TensorInfo described = TensorInfo::Of(weight.name, narrowed.type, step.input.shape);
  step.output = scheme.layout->Describe({described}, scheme);
  return step;
}

// The model as it is to be stored where it is not quantized.
absl::StatusOr<Model> Narrowed(Model model, const QuantizeOptions& options) {
  if (options.dtype.empty()) return model;
  ABSL_ASSIGN_OR_RETURN(const DataType to,
                        Prefixed(ParseDataType(options.dtype), options.spell("dtype"), ": "));
  if (to != DataType::kBfloat16 && to != DataType::kFloat16) {
    return Invalid(options.spell("dtype"), " must be bfloat16 or float16, not ", Name(to));
  }
  Recast(to, model);
  return model;
}

// The model in the type `to`, and in the form that it is published in.
absl::StatusOr<Model> ReadPlainModel(const Source& source, DataType to) {
  if (!IsWideFloat(to))
    return Invalid("a checkpoint's type must be bfloat16, float16 or float32, not ", Name(to));
  ABSL_ASSIGN_OR_RETURN(Model model, ReadModel(source, to));
  Recast(to, model);
  const StackedExperts* const stacked = StackedExpertsOf(source.config);
  if (stacked != nullptr && IsQuantized(source)) {
    ABSL_RETURN_IF_ERROR(StackExperts(*stacked, model.weights));
  }
  return model;
}

void NoteDropped(std::span<const Weight> scales, Plan& plan) {
  if (scales.empty()) return;
  for (const Weight& scale : scales) {
    plan.skipped.push_back({scale.name, {"dropped: a scale for activations"}});
  }
  plan.notes.push_back(absl::StrCat(scales.size(), " scales for activations or the cache, such as ",
                                    files::Quoted(scales[0].name),
                                    ", are dropped, since the output's scheme does not use them"));
}

absl::Status CheckNamesDiffer(const Plan& plan) {
  std::set<std::string_view> names;
  for (const Step& step : plan.steps) {
    for (const TensorInfo& tensor : step.output.tensors) {
      if (names.insert(tensor.name).second) continue;
      return Invalid("two tensors would be named ", files::Quoted(tensor.name));
    }
  }
  return absl::OkStatus();
}

Plan PlainPlan(Model model) {
  Plan plan{.skipped = std::move(model.skipped), .config_text = std::move(model.config_text)};
  for (const auto& [name, weight] : model.weights) plan.steps.push_back(PlainStep(weight));
  NoteDropped(model.activation_scales, plan);
  return plan;
}

// Puts back the stacks whose experts are all left alone, in place of their layers.
void KeepPlainStacks(const std::map<std::string, std::vector<Weight>>& stacks,
                     std::vector<Layer>& layers) {
  std::map<std::string, Skip> reasons;
  std::erase_if(layers, [&](const Layer& layer) {
    const std::string owner(ExpertsOwner(layer.name).value_or(""));
    if (layer.scheme || !stacks.contains(owner)) return false;
    reasons.emplace(owner, layer.skip);
    return true;
  });
  for (const auto& [owner, reason] : reasons) {
    for (const Weight& stack : stacks.at(owner)) layers.push_back({stack.name, &stack, {}, reason});
  }
}

void NoteWhatIsLeft(std::span<const Layer> layers, Plan& plan) {
  double all = 0;
  double experts = 0;
  for (const Layer& layer : layers) {
    all += static_cast<double>(layer.weight->bytes);
    if (layer.skip.cause == Skip::Cause::kStackedExperts)
      experts += static_cast<double>(layer.weight->bytes);
    if (!layer.scheme && (layer.name != layer.weight->name || layer.weight->shape.size() > 1)) {
      plan.skipped.push_back({layer.name, layer.skip});
    }
  }
  if (experts > 0) {
    plan.notes.push_back(
        absl::StrFormat("the stacked experts are left unquantized, and are %.0f%% of the model",
                        100 * experts / all));
  }
}

absl::Status AddCalibration(const std::filesystem::path& path, const Source& source, Plan& plan) {
  ABSL_ASSIGN_OR_RETURN(plan.calibration, Calibration::Open(path, source));
  std::vector<std::string_view> missing;
  size_t searched = 0;
  for (const Step& step : plan.steps) {
    if (!step.scheme || !step.scheme->search) continue;
    ++searched;
    if (plan.calibration->Find(step.input) == nullptr) missing.push_back(step.input.name);
  }
  if (missing.size() == searched) {
    return Invalid("it has no moments but zeros for any layer that is quantized to 4 bits");
  }
  if (missing.empty()) return absl::OkStatus();
  plan.notes.push_back(absl::StrCat("the calibration has nothing for ", missing.size(),
                                    " layers, such as ", files::Quoted(missing[0]),
                                    ", so they get the search alone"));
  return absl::OkStatus();
}

// Scales of the key and value cache do not depend on how the weights are stored, so they stay.
// Those of activations were measured for a scheme that the output does not have.
void CarryOverScales(const Source& source, Model& model, files::Json& config, Plan& plan) {
  const files::Json& cache = files::At(files::At(source.config, kQuantizationConfig), kCacheScheme);
  std::vector<Weight>& scales = model.activation_scales;
  if (cache.is_object() && config.contains("config_groups")) {
    config[kCacheScheme] = cache;
    const auto kept = std::ranges::partition(scales, std::not_fn(IsCacheScale), &Weight::name);
    for (const Weight& scale : kept) plan.steps.push_back(PlainStep(scale));
    scales.erase(kept.begin(), kept.end());
    plan.notes.emplace_back("the input's quantized key and value cache is kept, with its scales");
  }
  NoteDropped(scales, plan);
}

// transformers unpacks MX and NVFP4 weights to bfloat16 whatever the model's type, so the rest of
// the model must be loaded in that type too.
void RunInBfloat16(const files::Json& config, std::span<const Layer> layers, Plan& plan) {
  const auto needs = std::ranges::find_if(layers, [](const Layer& layer) {
    return layer.scheme && (IsMx(layer.scheme->rule) || layer.scheme->rule == ScaleRule::kNvfp4);
  });
  if (needs == layers.end()) return;
  std::string text = WithStatedType(plan.config_text, DataType::kBfloat16);
  if (files::At(config, "dtype").is_null() && files::At(config, "torch_dtype").is_null() &&
      needs->weight->type != DataType::kBfloat16) {
    text = files::WithMember(text, "dtype", Name(DataType::kBfloat16));
  }
  if (std::exchange(plan.config_text, text) == text) return;
  plan.notes.push_back(absl::StrCat("the config now asks for bfloat16, since loaders run ",
                                    needs->scheme->name, " in no other type"));
}

}  // namespace

absl::StatusOr<Plan> PlanQuantize(const Source& source, const QuantizeOptions& options,
                                  const SpellOptions& spell) {
  ABSL_ASSIGN_OR_RETURN(
      Model model, (IsQuantized(source) ? ReadPlainModel : ReadModel)(source, DataType::kBfloat16));
  ABSL_ASSIGN_OR_RETURN(const SweepTable table, SweepTable::Load());
  const Architecture architecture(source.config, table);
  std::map<std::string, std::vector<Weight>> stacks;
  if (const StackedExperts* stacked = architecture.stacked()) {
    ABSL_ASSIGN_OR_RETURN(stacks, SplitExperts(*stacked, model.weights));
    if (stacked->quantized == StackedExperts::Quantized::kAlwaysSplit) stacks.clear();
  }
  ABSL_ASSIGN_OR_RETURN(
      Form form, ChooseForm({model.weights, source.config, architecture, table}, options, spell));
  std::vector<Layer>& layers = form.selection.layers;
  KeepPlainStacks(stacks, layers);
  ABSL_ASSIGN_OR_RETURN(std::vector<Step> scales,
                        QuantizeInputs(architecture, options, layers, form.selection.notes));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Step> cache, QuantizeCache(model.weights, options));
  scales.insert(scales.end(), cache.begin(), cache.end());
  Model stored{.config_text = model.config_text, .skipped = std::move(model.skipped)};
  for (const Layer& layer : layers) stored.weights.emplace(layer.weight->name, *layer.weight);
  ABSL_ASSIGN_OR_RETURN(stored, Narrowed(std::move(stored), options));

  Plan plan{.skipped = std::move(stored.skipped),
            .notes = std::move(form.selection.notes),
            .loaders = form.loaders,
            .config_text = stored.config_text,
            .spell = options.spell};
  files::Json config = QuantizationConfig(source, architecture, form, options);
  if (!cache.empty() && !config.contains("config_groups")) {
    return Invalid("the config of gpt-oss's MXFP4 layout has no place for the scales of a cache");
  }
  CarryOverScales(source, model, config, plan);
  if (architecture.named()) RunInBfloat16(source.config, layers, plan);
  plan.config_text = files::WithMember(plan.config_text, kQuantizationConfig, config);
  NoteWhatIsLeft(layers, plan);
  std::map<std::string, std::vector<size_t>> fused;
  for (const Layer& layer : layers) {
    if (layer.scheme && layer.scheme->rule == ScaleRule::kNvfp4) {
      fused[architecture.FusedName(layer.name)].push_back(plan.steps.size());
    }
    const Weight& narrowed = stored.weights.at(layer.weight->name);
    plan.steps.push_back(layer.scheme ? QuantizeStep(*layer.weight, narrowed, *layer.scheme)
                                      : PlainStep(narrowed));
    if (layer.scheme) plan.steps.back().joint = JointName(architecture, layer.name);
  }
  // They come last, so that a plan without them numbers the other steps alike.
  plan.steps.insert(plan.steps.end(), scales.begin(), scales.end());
  for (const auto& [name, steps] : fused) {
    for (const size_t step : steps) plan.steps[step].fused = steps;
  }
  ABSL_RETURN_IF_ERROR(CheckNamesDiffer(plan));
  if (!options.calibration.empty()) {
    ABSL_RETURN_IF_ERROR(Prefixed(AddCalibration(options.calibration, source, plan),
                                  options.spell("calibration"), " ",
                                  files::Quoted(options.calibration), ": "));
  }
  return plan;
}

absl::StatusOr<Plan> PlanDequantize(const Source& source, DataType to) {
  ABSL_ASSIGN_OR_RETURN(Model model, ReadPlainModel(source, to));
  if (IsQuantized(source)) return PlainPlan(std::move(model));
  return absl::FailedPreconditionError(
      "the checkpoint is not quantized: its config has no quantization_config; to change its float "
      "type, use convert");
}

absl::StatusOr<Plan> PlanScaledInputs(const Source& source, DataType to) {
  ABSL_ASSIGN_OR_RETURN(const Model model, ReadModel(source, to));
  Plan plan;
  for (const auto& [name, weight] : model.weights) {
    const TensorInfo* const scale =
        source.Find(InputScaleName(absl::StripSuffix(name, kWeightSuffix)));
    if (scale == nullptr || weight.shape.size() != 2) continue;
    if (scale->type != DataType::kFloat32 || scale->bytes != sizeof(float)) {
      return Unreadable(*scale, "is not one float32");
    }
    plan.steps.push_back(PlainStep(weight));
    plan.steps.push_back(PlainStep(Weight::Whole(*scale, Encoding::Plain(*scale))));
  }
  return plan;
}

absl::StatusOr<Plan> PlanConvert(const Source& source, DataType to) {
  ABSL_ASSIGN_OR_RETURN(Model model, ReadPlainModel(source, to));
  if (!IsQuantized(source)) return PlainPlan(std::move(model));
  return absl::FailedPreconditionError(
      "the checkpoint is quantized; use dequantize, which takes a type too");
}

}  // namespace narrowcast::checkpoint
