#include "narrowcast/checkpoint/plan/selection.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/model/experts.h"
#include "narrowcast/files/name_patterns.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

using files::NamePatterns;
using files::Quoted;

bool Picks(NamePatterns& patterns, const Weight& weight) {
  const bool by_stack = !weight.stack.empty() && patterns.Matches(weight.stack);
  return patterns.Matches(weight.name) || by_stack;
}

// Whether all of the loaders need the experts to stay stacked, and so unquantized. A loader that
// takes split experts in any scheme takes them in plain FP8.
bool LeavesExperts(const Architecture& architecture, const std::set<Loader>& loaders) {
  return architecture.stacked() != nullptr && std::ranges::all_of(loaders, [&](Loader loader) {
           return architecture.SweptVerdict(loader, true, "fp8-channel") >= Verdict::kRejects;
         });
}

// Judges each layer by itself.
class Selector {
 public:
  // ParseSchemes has checked the patterns.
  Selector(const Architecture& architecture, const files::Json& config,
           const QuantizeOptions& options, std::vector<SchemeChoice> choices)
      : architecture_(architecture),
        spell_(options.spell),
        leaves_experts_(LeavesExperts(architecture, *ParseLoaders(options))),
        is_for_vllm_(ParseLoaders(options)->contains(Loader::kVllm)),
        ties_head_(files::At(config, "tie_word_embeddings") == true),
        names_embedding_(std::ranges::any_of(options.include,
                                             [](const std::string& pattern) {
                                               return absl::StrContains(pattern, kTokenEmbedding);
                                             })),
        ignore_(*NamePatterns::Parse(options.ignore)),
        include_(*NamePatterns::Parse(options.include)),
        choices_(std::move(choices)) {
    for (const SchemeChoice& choice : choices_) {
      choice_patterns_.push_back(*NamePatterns::Parse(
          choice.pattern.empty() ? std::vector<std::string>{} : std::vector{choice.pattern}));
    }
    // gpt-oss's own layout has no room for a second scheme.
    gpt_oss_ = architecture.stacked() != nullptr &&
               architecture.stacked()->quantized == StackedExperts::Quantized::kGptOss;
    gpt_oss_layout_ = gpt_oss_ && choices_.size() == 1 && choices_[0].scheme.name == "mxfp4";
  }

  Layer Judge(const Weight& weight) {
    Layer layer{std::string(absl::StripSuffix(weight.name, kWeightSuffix)), &weight};
    for (size_t i = 0; i < choices_.size(); ++i) {
      const bool matches = Picks(choice_patterns_[i], weight) || choices_[i].pattern.empty();
      if (!matches || layer.scheme) continue;
      layer.scheme = choices_[i].scheme;
      layer.choice = i;
    }
    const bool included = Picks(include_, weight);
    if (std::optional<Skip> skip = WhySkip(layer, included)) {
      layer.skip = *std::move(skip);
      layer.scheme.reset();
    }
    layer.included = included && WhySkip(layer, false);
    if (layer.scheme && IsTokenEmbedding(layer.name)) layer.scheme = ForEmbedding(*layer.scheme);
    if (layer.scheme && gpt_oss_layout_) layer.scheme->layout = &GptOssLayout();
    return layer;
  }

  void NoteUnusedPatterns(std::vector<std::string>& notes) const {
    std::vector<const NamePatterns*> all = {&ignore_, &include_};
    for (const NamePatterns& patterns : choice_patterns_) all.push_back(&patterns);
    for (const NamePatterns* patterns : all) {
      for (const std::string& pattern : patterns->Unused()) {
        notes.push_back("the pattern " + Quoted(pattern) + " matches no tensor");
      }
    }
  }

 private:
  // vLLM looks up rows only in packed, symmetric integers, and transformers only in FP8.
  LayerScheme ForEmbedding(const LayerScheme& asked) const {
    if (!is_for_vllm_) return LayerScheme::PlainFp8();
    if (asked.layout == &PackedIntegerLayout() && asked.rule != ScaleRule::kMinmax) return asked;
    return *LayerScheme::Find("int8-channel", /*weights_only=*/true);
  }

  bool IsGptOssStack(const Weight& weight) const {
    return gpt_oss_ && weight.shape.size() == 3 &&
           (weight.name.ends_with(architecture_.stacked()->gate_up) ||
            weight.name.ends_with(architecture_.stacked()->down));
  }

  // Nothing if the layer is to be quantized.
  std::optional<Skip> WhySkip(const Layer& layer, bool included) {
    using enum Skip::Cause;
    static const LazyRE2 kNumbered{R"((^|\.)\d+\.)"};
    const Weight& weight = *layer.weight;
    const bool ignored = Picks(ignore_, weight);
    std::optional<Skip> plain = architecture_.FindPlain(layer.name);
    if (included && names_embedding_ && IsTokenEmbedding(layer.name)) {
      if (ties_head_) return Skip{"an embedding, which the output head is tied to"};
      plain.reset();
    }
    if (plain && plain->cause != kUnlessIncluded) return plain;
    if (ignored) return Skip{"matches " + spell_("ignore")};
    if (plain && !included) return plain;
    if (ties_head_ && layer.name.ends_with("lm_head"))
      return Skip{"the output head, which is tied"};
    const auto stacked = [](std::string_view which) {
      return Skip{absl::StrCat("stacked experts, which ", which), kStackedExperts};
    };
    if (IsGptOssStack(weight)) {
      if (!gpt_oss_layout_) return stacked("loaders take quantized only as mxfp4");
    } else if (weight.shape.size() == 3 && absl::StrContains(weight.name, "expert")) {
      return stacked("no loader is known to take quantized");
    } else if (!layer.is_matrix()) {
      return Skip{"not the matrix of a Linear layer"};
    } else if (leaves_experts_ && !weight.stack.empty()) {
      return stacked("the loader takes only unquantized");
    } else if (gpt_oss_layout_) {
      return Skip{"gpt-oss's MXFP4 layout is only for experts"};
    } else if (!included && architecture_.named()) {
      // What a loader does not build as a quantized Linear layer would get wrong numbers.
      if (!RE2::PartialMatch(layer.name, *kNumbered))
        return Skip{"outside the model's numbered layers"};
      if (!architecture_.IsKnownLinear(layer.name))
        return Skip{"not known to be a Linear layer", kUnusualName};
    }
    if (!IsWideFloat(weight.type)) return Skip{"not float32, bfloat16 or float16"};
    if (weight.bytes == 0) return Skip{"empty"};
    if (!layer.scheme) return Skip{"no " + spell_("schemes") + " is for it"};
    return std::nullopt;
  }

  const Architecture& architecture_;
  const files::SpellOption spell_;
  const bool leaves_experts_;
  const bool is_for_vllm_;
  const bool ties_head_;
  const bool names_embedding_;  // A pattern that merely matches it does not ask for it.
  NamePatterns ignore_;
  NamePatterns include_;
  std::vector<SchemeChoice> choices_;
  std::vector<NamePatterns> choice_patterns_;
  bool gpt_oss_ = false;
  bool gpt_oss_layout_ = false;
};

using Group = std::vector<Layer*>;

enum class Bond : uint8_t { kExperts, kFused, kStacks };
// Layers that must have one scheme, by why they must and by the name of what they form.
using Groups = std::map<std::pair<Bond, std::string>, Group>;

Groups GroupLayers(const Architecture& architecture, std::vector<Layer>& layers) {
  Groups groups;
  for (Layer& layer : layers) {
    if (layer.weight->shape.size() == 3 && absl::StrContains(layer.name, ".experts.")) {
      // gpt-oss's config cannot leave any of them out.
      groups[{Bond::kStacks, ""}].push_back(&layer);
    } else if (layer.is_matrix()) {
      const Bond bond = ExpertsOwner(layer.name) ? Bond::kExperts : Bond::kFused;
      groups[{bond, JointName(architecture, layer.name)}].push_back(&layer);
    }
  }
  return groups;
}

// Moves the group to a scheme that all its layers fit, or else takes it from those that do not.
void Fit(const Group& group) {
  const auto why_unfit = [](const LayerScheme& scheme, const Layer* layer) {
    const Shape& shape = layer->weight->shape;
    return scheme.WhyUnfit(shape.size() == 2 ? shape : Shape{shape[2], shape[1]});
  };
  LayerScheme scheme = *group[0]->scheme;
  while (scheme.Fallback() && std::ranges::any_of(group, [&](const Layer* layer) {
           return why_unfit(scheme, layer).has_value();
         })) {
    scheme = *scheme.Fallback();
  }
  for (Layer* layer : group) {
    const std::optional<Skip> unfit = why_unfit(scheme, layer);
    layer->skip = unfit.value_or(Skip{});
    layer->scheme = unfit ? std::nullopt : std::optional(scheme);
  }
}

bool HasScheme(const Layer* layer) { return layer->scheme.has_value(); }

// The last pattern that matches any of the group counts for all of it, if it gives the others more
// bits. Returns the layers that it changed.
absl::StatusOr<Group> GiveOneScheme(const Group& group, files::SpellOption spell) {
  const Layer& leader = **std::ranges::min_element(group, {}, &Layer::choice);
  Group changed;
  for (Layer* layer : group) {
    if (layer->scheme->name == leader.scheme->name) continue;
    if (layer->scheme->bits() >= leader.scheme->bits()) {
      return Invalid("loaders need one scheme for ", Quoted(leader.name), " and ",
                     Quoted(layer->name), ", but ", spell("schemes"), " gives them ",
                     leader.scheme->name, " and ", layer->scheme->name,
                     "; give a pattern that matches both");
    }
    layer->scheme = leader.scheme;
    changed.push_back(layer);
  }
  return changed;
}

// Gives FP8 to the layers that transformers cannot take packed. If no layer would then be packed,
// the model would not be what was asked for, so it is left for the loaders' verdicts to refuse.
void Unpack(const Architecture& architecture, const Groups& groups,
            std::vector<std::string>& notes) {
  Group unpackable;
  bool packs_any = false;
  for (const auto& [key, group] : groups) {
    if (!HasScheme(group[0]) || !group[0]->scheme->layout->traits().packed) continue;
    if (std::ranges::any_of(
            group, [&](const Layer* each) { return architecture.IsUnpackable(each->name); })) {
      unpackable.insert(unpackable.end(), group.begin(), group.end());
    } else {
      packs_any = true;
    }
  }
  if (!packs_any || unpackable.empty()) return;
  const LayerScheme fp8 = LayerScheme::PlainFp8();
  for (Layer* layer : unpackable) layer->scheme = fp8;
  notes.push_back(absl::StrCat(unpackable.size(), " layers, such as ", Quoted(unpackable[0]->name),
                               ", are ", fp8.Label(),
                               ", since transformers cannot load them packed"));
}

// A pattern that asks for layers, and gets none of them, must not pass for a success.
absl::Status CheckTakesEffect(std::string_view option, const std::string& pattern,
                              std::span<const Layer> layers, files::SpellOption spell) {
  NamePatterns patterns = *NamePatterns::Parse({pattern});
  const Layer* example = nullptr;
  for (const Layer& layer : layers) {
    if (!Picks(patterns, *layer.weight)) continue;
    if (layer.scheme) return absl::OkStatus();
    if (example == nullptr || (layer.is_matrix() && !example->is_matrix())) example = &layer;
  }
  if (example == nullptr) return absl::OkStatus();
  const bool needs_include = example->skip.cause == Skip::Cause::kUnlessIncluded;
  return Invalid("the ", spell(option), " pattern ", Quoted(pattern),
                 " matches no layer that can be ", "quantized; ", Quoted(example->name),
                 " is skipped: ", example->skip.reason,
                 needs_include ? "; " + spell("include") + " takes it after all" : "");
}

}  // namespace

std::string JointName(const Architecture& architecture, std::string_view layer) {
  const std::optional<std::string_view> owner = ExpertsOwner(layer);
  return owner ? absl::StrCat(*owner, ".experts") : architecture.FusedName(layer);
}

absl::StatusOr<Selection> Select(const Weights& weights, const Architecture& architecture,
                                 const files::Json& config, const QuantizeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<SchemeChoice> choices, ParseSchemes(options));
  Selector selector(architecture, config, options, choices);
  Selection selection;
  for (const auto& [name, weight] : weights) selection.layers.push_back(selector.Judge(weight));
  selector.NoteUnusedPatterns(selection.notes);

  std::map<std::pair<std::string_view, std::string_view>, size_t> moved;
  std::vector<std::string_view> widened;
  Group raised;
  const Groups groups = GroupLayers(architecture, selection.layers);
  for (const auto& [key, group] : groups) {
    if (std::ranges::all_of(group, HasScheme)) {
      ABSL_ASSIGN_OR_RETURN(const Group changed, GiveOneScheme(group, options.spell));
      raised.insert(raised.end(), changed.begin(), changed.end());
      const std::string_view wanted = group[0]->scheme->name;
      Fit(group);
      if (std::ranges::all_of(group, HasScheme)) {
        const std::string_view given = group[0]->scheme->name;
        if (given != wanted) moved[{wanted, given}] += group.size();
        continue;
      }
    }
    for (Layer* layer : group) {
      if (!std::exchange(layer->scheme, std::nullopt)) continue;
      layer->skip.reason = key.first == Bond::kFused
                               ? "loaders fuse it with a layer that is skipped"
                               : "loaders stack it with an expert that is skipped";
      widened.push_back(layer->name);
    }
  }
  for (const auto& [schemes, count] : moved) {
    selection.notes.push_back(absl::StrCat(count, " layers have a shape that loaders refuse in ",
                                           schemes.first, ", so they are ", schemes.second));
  }
  if (!widened.empty()) {
    selection.notes.push_back(
        absl::StrCat(widened.size(), " more layers, such as ", Quoted(widened[0]),
                     ", are skipped, since loaders join them with one that is"));
  }
  if (!raised.empty()) {
    selection.notes.push_back(
        absl::StrCat(raised.size(), " more layers, such as ", Quoted(raised[0]->name),
                     ", get more bits, since loaders join them with one that does"));
  }
  Unpack(architecture, groups, selection.notes);
  for (const std::string& pattern : options.include) {
    ABSL_RETURN_IF_ERROR(CheckTakesEffect("include", pattern, selection.layers, options.spell));
  }
  for (const auto& [pattern, scheme] : choices) {
    if (pattern.empty()) continue;
    ABSL_RETURN_IF_ERROR(CheckTakesEffect("schemes", pattern, selection.layers, options.spell));
  }
  return selection;
}

}  // namespace narrowcast::checkpoint
