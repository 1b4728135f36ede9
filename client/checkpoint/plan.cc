#include "narrowcast/client/checkpoint/plan.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "narrowcast/client/checkpoint/experts.h"
#include "narrowcast/client/checkpoint/loader_config.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

Step PlainStep(const Weight& weight) { return {weight, Encoding::Plain({weight})}; }

Step QuantizeStep(const Weight& weight, const LayerScheme& scheme) {
  Step step{.input = weight.shape.size() == 3 ? TransposeStack(weight) : weight, .scheme = scheme};
  step.output = scheme.layout->Write(step.input, scheme);
  return step;
}

// The model in the type `to`, and in the form that it is published in.
absl::StatusOr<Model> ReadPlainModel(const Source& source, DataType to) {
  if (!IsWideFloat(to)) return Invalid("--to must be bfloat16, float16 or float32, not ", Name(to));
  ABSL_ASSIGN_OR_RETURN(Model model, ReadModel(source, to));
  Recast(to, model);
  const StackedExperts* const stacked = Architecture(source.config).stacked();
  if (stacked != nullptr && IsQuantized(source)) {
    NARROWCAST_RETURN_IF_ERROR(StackExperts(*stacked, model.weights));
  }
  return model;
}

Plan PlainPlan(Model model) {
  Plan plan{.skipped = std::move(model.skipped), .config_text = std::move(model.config_text)};
  for (const auto& [name, weight] : model.weights) plan.steps.push_back(PlainStep(weight));
  return plan;
}

// Says the commonest reason why the matrices were skipped.
absl::Status NothingToQuantize(std::span<const Layer> layers) {
  std::map<std::string_view, std::vector<std::string_view>> skipped;
  for (const Layer& layer : layers) {
    if (layer.is_matrix()) skipped[layer.reason].push_back(layer.name);
  }
  if (skipped.empty()) return absl::FailedPreconditionError("no layer can be quantized");
  const auto& [reason, names] =
      *std::ranges::max_element(skipped, {}, [](const auto& each) { return each.second.size(); });
  return absl::FailedPreconditionError(absl::StrCat(
      "no layer can be quantized; ", files::Quoted(names[0]), " is skipped: ", reason));
}

// Puts back the stacks whose experts are all left alone, in place of their layers.
void KeepPlainStacks(const std::map<std::string, std::vector<Weight>>& stacks,
                     std::vector<Layer>& layers) {
  std::map<std::string, std::string> reasons;
  std::erase_if(layers, [&](const Layer& layer) {
    const std::string owner(ExpertsOwner(layer.name).value_or(""));
    if (layer.scheme || !stacks.contains(owner)) return false;
    reasons.emplace(owner, layer.reason);
    return true;
  });
  for (const auto& [owner, reason] : reasons) {
    for (const Weight& stack : stacks.at(owner)) layers.push_back({stack.name, &stack, {}, reason});
  }
}

void NoteWhatIsLeft(const Architecture& architecture, std::span<const Layer> layers, Plan& plan) {
  double all = 0;
  double experts = 0;
  for (const Layer& layer : layers) {
    all += static_cast<double>(layer.weight->bytes);
    if (layer.reason.starts_with("stacked")) experts += static_cast<double>(layer.weight->bytes);
    if (!layer.scheme && (layer.name != layer.weight->name || layer.weight->shape.size() > 1)) {
      plan.skipped.push_back({layer.name, layer.reason});
    }
  }
  if (experts > 0) {
    plan.notes.push_back(
        absl::StrFormat("the stacked experts are left unquantized, and are %.0f%% of the model",
                        100 * experts / all));
  }
  if (!architecture.known()) {
    plan.notes.push_back("the architecture " + files::Quoted(architecture.model_type()) +
                         " has not been tested with any loader, so its layers were chosen by their "
                         "names; check the list of skipped layers, and the model's output");
  }
}

absl::Status AddCalibration(const std::filesystem::path& path, const Source& source, Plan& plan) {
  ABSL_ASSIGN_OR_RETURN(plan.calibration, Calibration::Open(path, source));
  std::vector<std::string_view> missing;
  for (const Step& step : plan.steps) {
    if (step.scheme && step.scheme->search && plan.calibration->Find(step.input) == nullptr) {
      missing.push_back(step.input.name);
    }
  }
  if (missing.empty()) return absl::OkStatus();
  plan.notes.push_back(absl::StrCat("the calibration has nothing for ", missing.size(),
                                    " layers, such as ", files::Quoted(missing[0]),
                                    ", so they get the search alone"));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> PlanQuantize(const Source& source, const QuantizeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      Model model, (IsQuantized(source) ? ReadPlainModel : ReadModel)(source, DataType::kBfloat16));
  const Architecture architecture(source.config);
  std::map<std::string, std::vector<Weight>> stacks;
  if (const StackedExperts* stacked = architecture.stacked()) {
    ABSL_ASSIGN_OR_RETURN(stacks, SplitExperts(*stacked, model.weights));
    if (stacked->quantized == StackedExperts::Quantized::kAlwaysSplit) stacks.clear();
  }
  ABSL_ASSIGN_OR_RETURN(Selection selection,
                        Select(model.weights, architecture, source.config, options));
  std::vector<Layer>& layers = selection.layers;
  if (std::ranges::none_of(layers, [](const Layer& layer) { return layer.scheme.has_value(); })) {
    return NothingToQuantize(layers);
  }
  KeepPlainStacks(stacks, layers);

  Plan plan{.skipped = std::move(model.skipped),
            .notes = std::move(selection.notes),
            .warnings = LoaderWarnings(architecture, layers),
            .config_text = files::WithMember(model.config_text, kQuantizationConfig,
                                             QuantizationConfig(architecture, layers))};
  NoteWhatIsLeft(architecture, layers, plan);
  std::map<std::string, std::vector<size_t>> fused;
  plan.steps.reserve(layers.size());
  for (const Layer& layer : layers) {
    if (layer.scheme && layer.scheme->rule == ScaleRule::kNvfp4) {
      fused[architecture.FusedName(layer.name)].push_back(plan.steps.size());
    }
    plan.steps.push_back(layer.scheme ? QuantizeStep(*layer.weight, *layer.scheme)
                                      : PlainStep(*layer.weight));
  }
  for (const auto& [name, steps] : fused) {
    for (const size_t step : steps) plan.steps[step].fused = steps;
  }
  if (!options.calibration.empty()) {
    NARROWCAST_RETURN_IF_ERROR(Prefixed(AddCalibration(options.calibration, source, plan),
                                        "--calibration ",
                                        files::Quoted(options.calibration.string()), ": "));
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

absl::StatusOr<Plan> PlanConvert(const Source& source, DataType to) {
  ABSL_ASSIGN_OR_RETURN(Model model, ReadPlainModel(source, to));
  if (!IsQuantized(source)) return PlainPlan(std::move(model));
  return absl::FailedPreconditionError("the checkpoint is quantized; use dequantize with --to");
}

}  // namespace narrowcast::checkpoint
