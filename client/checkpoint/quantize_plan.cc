#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "narrowcast/client/checkpoint/layout.h"
#include "narrowcast/client/checkpoint/plan.h"
#include "narrowcast/client/files/name_patterns.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

using files::MakeEntry;
using files::NamePatterns;

std::string_view LastPart(std::string_view name) { return name.substr(name.rfind('.') + 1); }

class Selector {
 public:
  Selector(const Source& source, const Scheme& scheme, NamePatterns ignore, NamePatterns include)
      : scheme_(scheme), ignore_(std::move(ignore)), include_(std::move(include)) {
    static const LazyRE2 kConv1dModels{"gpt2|openai-gpt|imagegpt|decision_transformer"};
    has_conv1d_ =
        RE2::FullMatch(files::StringOf(files::At(source.config, "model_type")), *kConv1dModels);
  }

  // Empty if the tensor is to be quantized.
  std::string WhySkip(const StoredTensor& tensor, std::string_view module) {
    static const LazyRE2 kEmbedding{
        R"(.*embed(ding)?s?(_tokens?|_positions?|_in)?(_per_layer)?|wte|wpe|shared|relative_attention_bias)"};
    static const LazyRE2 kHead{
        R"((.*\.)?(lm_head|embed_out|classifier|score|qa_outputs|cls\.predictions\.decoder)|output)"};
    static const LazyRE2 kRouter{R"(.*\.(gate|shared_expert_gate|router(\..*)?))"};
    const std::string_view part = LastPart(module);
    const bool ignored = ignore_.Matches(tensor.name);
    const bool included = include_.Matches(tensor.name);
    if (absl::StrContainsIgnoreCase(part, "norm") || part.starts_with("ln_")) return "a norm";
    if (RE2::FullMatch(part, *kEmbedding)) return "an embedding";
    if (ignored) return "matches --ignore";
    if (!included && RE2::FullMatch(module, *kRouter)) return "a router";
    if (!included && RE2::FullMatch(module, *kHead)) return "the output head";
    if (tensor.shape.size() != 2 || module == tensor.name)
      return "not the matrix of a Linear layer";
    if (has_conv1d_ && part.starts_with("c_"))
      return "a Conv1D layer, which loaders do not quantize";
    if (!IsWideFloat(tensor.type())) return "not float32, bfloat16 or float16";
    if (tensor.bytes == 0) return "empty";
    if (IsPacked(scheme_) && tensor.shape[1] % scheme_.size != 0) {
      return absl::StrCat("its rows are not whole groups of ", scheme_.size);
    }
    return "";
  }

  std::vector<std::string> UnusedPatterns() const {
    std::vector<std::string> unused = ignore_.Unused();
    std::ranges::copy(include_.Unused(), std::back_inserter(unused));
    return unused;
  }

 private:
  const Scheme& scheme_;
  NamePatterns ignore_;
  NamePatterns include_;
  bool has_conv1d_ = false;
};

Step QuantizeStep(const StoredTensor& tensor, const std::string& module, const Scheme& scheme) {
  const bool nvfp4 = scheme.rule == ScaleRule::kNvfp4;
  Step step{.kind = Step::Kind::kQuantize,
            .input = &tensor,
            .module = module,
            .narrow_type = scheme.dtype,
            .shape = tensor.shape,
            .block_shape = scheme.BlockShape(2),
            .rule = scheme.rule,
            .scale_type = nvfp4               ? DataType::kFloat8E4m3fn
                          : IsMx(scheme.rule) ? DataType::kFloat8E8m0fnu
                                              : tensor.type()};
  step.outputs = {IsPacked(scheme) ? MakeEntry(absl::StrCat(module, kPackedWeight),
                                               DataType::kUint8, {step.shape[0], step.shape[1] / 2})
                                   : MakeEntry(tensor.name, scheme.dtype, step.shape),
                  MakeEntry(absl::StrCat(module, kScale),
                            IsMx(scheme.rule) ? DataType::kUint8 : step.scale_type,
                            ScaleShape(step.shape, step.block_shape))};
  if (nvfp4)
    step.outputs.push_back(MakeEntry(absl::StrCat(module, kGlobalScale), DataType::kFloat32, {1}));
  return step;
}

// vLLM joins these layers into one matrix, which can have only one global scale.
std::string FusedName(std::string_view module) {
  constexpr auto kJoins = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"k_proj", "q_proj"},
       {"v_proj", "q_proj"},
       {"up_proj", "gate_proj"},
       {"w3", "w1"},
       {"kv_a_proj_with_mqa", "q_a_proj"}});
  for (const auto& [part, first] : kJoins) {
    if (LastPart(module) == part) return absl::StrCat(absl::StripSuffix(module, part), first);
  }
  return std::string(module);
}

void ShareGlobalScales(std::vector<Step>& steps) {
  std::map<std::string, std::vector<const StoredTensor*>> groups;
  for (const Step& step : steps) {
    if (step.rule == ScaleRule::kNvfp4) groups[FusedName(step.module)].push_back(step.input);
  }
  for (Step& step : steps) {
    if (step.rule == ScaleRule::kNvfp4) step.fused = groups[FusedName(step.module)];
  }
}

}  // namespace

absl::StatusOr<Plan> PlanQuantize(const Source& source, const QuantizeOptions& options) {
  if (!files::At(source.config, kQuantizationConfig).is_null()) {
    return absl::FailedPreconditionError(
        "the checkpoint is already quantized; dequantize it first");
  }
  NARROWCAST_RETURN_IF_ERROR(RefuseForeignQuantization(source));
  absl::StatusOr<NamePatterns> ignore = NamePatterns::Parse(options.ignore);
  absl::StatusOr<NamePatterns> include = NamePatterns::Parse(options.include);
  if (!ignore.ok() || !include.ok()) return ignore.ok() ? include.status() : ignore.status();
  const Scheme& scheme = options.scheme;
  Selector selector(source, scheme, *std::move(ignore), *std::move(include));

  Plan plan;
  std::set<std::string> ignored;
  // A head that is tied to the embedding has no tensor, but is a Linear layer to the loader.
  if (source.Find("lm_head.weight") == nullptr) ignored.insert("lm_head");
  bool whole_blocks = true;
  for (const auto& [name, tensor] : source.tensors) {
    const std::string module(absl::StripSuffix(name, kWeight));
    const std::string reason = selector.WhySkip(tensor, module);
    plan.steps.push_back(reason.empty() ? QuantizeStep(tensor, module, scheme) : CopyStep(tensor));
    if (reason.empty()) {
      whole_blocks = whole_blocks && (scheme.size == 0 || tensor.shape[1] % scheme.size == 0);
    } else if (module != name || tensor.shape.size() > 1) {
      plan.skipped.push_back({module, reason});
      if (module != name && tensor.shape.size() == 2) ignored.insert(module);
    }
  }
  if (std::ranges::count(plan.steps, Step::Kind::kQuantize, &Step::kind) == 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "no layer can be quantized", plan.skipped.empty()
                                         ? ""
                                         : "; " + files::Quoted(plan.skipped.front().name) +
                                               " is skipped: " + plan.skipped.front().reason));
  }
  ShareGlobalScales(plan.steps);
  for (const std::string& pattern : selector.UnusedPatterns()) {
    plan.notes.push_back("the pattern " + files::Quoted(pattern) + " matches no tensor");
  }
  if (!whole_blocks) {
    plan.notes.push_back(
        absl::StrCat("some rows are not whole blocks of ", scheme.size,
                     ", so the config does not ask for activations to be quantized"));
  }
  const files::Json config =
      QuantizationConfig(scheme, {ignored.begin(), ignored.end()}, whole_blocks);
  plan.config_text = files::WithMember(source.config_text, kQuantizationConfig, config);
  return plan;
}

}  // namespace narrowcast::checkpoint
