#include "narrowcast/checkpoint/architectures/architecture.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace narrowcast::checkpoint {
namespace {

// Each loader has one way with most models' experts. Experts that the sweep has not seen are taken
// to fare no better than this model's.
constexpr std::string_view kUsualMixture = "mixtral";

// 0 for a name with no dot.
size_t LastPartStart(std::string_view name) { return name.rfind('.') + 1; }

std::string ModelTypeOf(const files::Json& config) {
  return files::StringOf(files::At(config, "model_type"));
}

std::string TextTypeOf(const files::Json& config) {
  return ModelTypeOf(files::At(config, "text_config"));
}

std::vector<const ArchitectureRow*> RowsOf(const files::Json& config) {
  std::vector<const ArchitectureRow*> rows;
  for (const ArchitectureRow& row : ArchitectureRows()) {
    const RE2 types(row.model_types);
    if (RE2::FullMatch(ModelTypeOf(config), types) || RE2::FullMatch(TextTypeOf(config), types)) {
      rows.push_back(&row);
    }
  }
  rows.push_back(&CommonRow());
  return rows;
}

Verdict VerdictIn(const Faults& faults, std::string_view family) {
  const auto found = faults.find(family);
  return found == faults.end() ? Verdict::kRight : found->second;
}

}  // namespace

const StackedExperts* StackedExpertsOf(const files::Json& config) {
  for (const ArchitectureRow* row : RowsOf(config)) {
    if (row->stacked != nullptr) return row->stacked;
  }
  return nullptr;
}

Architecture::Architecture(const files::Json& config, const SweepTable& table)
    : named_(std::ranges::any_of(std::array{"model_type", "architectures", "auto_map"},
                                 [&](const char* key) { return !files::At(config, key).empty(); })),
      model_type_(ModelTypeOf(config)),
      stacked_(StackedExpertsOf(config)),
      rows_(RowsOf(config)),
      usual_mixture_(table.Find(kUsualMixture)) {
  const auto add = [&](const std::string& type) {
    if (std::optional<SweptArchitecture> swept = table.Find(type)) {
      swept_.push_back(*std::move(swept));
    } else if (!unknown_type_) {
      unknown_type_ = type;
    }
  };
  add(model_type_);
  // A multimodal model may have another language model inside than the sweep gave it.
  const std::string text_type = TextTypeOf(config);
  if (!text_type.empty() && (swept_.empty() || swept_[0].text_type != text_type)) add(text_type);
}

const RE2& Architecture::Compiled(std::string_view pattern) const {
  return compiled_.try_emplace(pattern, pattern).first->second;
}

bool Architecture::Lists(std::vector<NameTemplate> SweptArchitecture::* list,
                         std::string_view layer) const {
  return std::ranges::any_of(swept_, [&](const SweptArchitecture& swept) {
    return std::ranges::any_of(swept.*list,
                               [&](const NameTemplate& each) { return each.Matches(layer); });
  });
}

bool Architecture::converts() const {
  return std::ranges::any_of(swept_, &SweptArchitecture::converts);
}

// A multimodal model has more modules of that class, or builds it in another way.
bool Architecture::packs_embedding() const {
  return rows_[0]->packs_embedding && Matches(model_type_, rows_[0]->model_types);
}

std::optional<Skip> Architecture::FindPlain(std::string_view layer) const {
  std::optional<Skip> found;
  for (const ArchitectureRow* row : rows_) {
    for (const PlainLayers& plain : row->plain) {
      if (!found && Matches(layer, plain.layers))
        found = Skip{std::string(plain.reason), plain.cause};
    }
  }
  for (const auto& [list, reason] :
       {std::pair(&SweptArchitecture::not_linear, "not a Linear layer that transformers quantizes"),
        {&SweptArchitecture::converted, "transformers splits it or joins it with others"}}) {
    if (!Lists(list, layer)) continue;
    return Skip{found ? found->reason : reason, Skip::Cause::kNotForLoaders};
  }
  if (found || !Lists(&SweptArchitecture::narrow, layer)) return found;
  return Skip{std::string(kNarrowGate), Skip::Cause::kUnlessIncluded};
}

bool Architecture::IsKnownLinear(std::string_view layer) const {
  return Matches(layer.substr(LastPartStart(layer)), kLinearNames) ||
         Lists(&SweptArchitecture::linear, layer);
}

bool Architecture::IsUnpackable(std::string_view layer) const {
  return Lists(&SweptArchitecture::unpackable, layer);
}

std::string Architecture::FusedName(std::string_view layer) const {
  const std::string_view parent = layer.substr(0, LastPartStart(layer));
  for (const ArchitectureRow* row : rows_) {
    for (const Fusion& fusion : row->fusions) {
      if (Matches(layer.substr(parent.size()), fusion.members) && parent.ends_with(fusion.parent)) {
        return absl::StrCat(parent, fusion.name);
      }
    }
  }
  return std::string(layer);
}

std::vector<std::string> Architecture::Names(const std::string& layer) const {
  std::vector<std::string> names = {layer};
  for (const SweptArchitecture& swept : swept_) {
    for (const auto& [stored, loaded] : swept.renamed) {
      if (auto name = stored.Rewrite(layer, loaded)) names.push_back(*std::move(name));
    }
  }
  names.push_back(FusedName(layer));
  for (const std::string& name : {layer, FusedName(layer)}) {
    for (const ArchitectureRow* row : rows_) {
      for (const Rename& rename : row->renames) {
        if (!Matches(name, rename.layers)) continue;
        RE2::Replace(&names.emplace_back(name), Compiled(rename.layers), rename.rewrite);
      }
    }
  }
  return names;
}

Verdict Architecture::SweptVerdict(Loader loader, bool experts, std::string_view family) const {
  Verdict verdict = unknown_type_ ? Verdict::kUntested : Verdict::kRight;
  bool saw_experts = false;
  for (const SweptArchitecture& swept : swept_) {
    const auto found = swept.loaders.find(loader);
    if (found == swept.loaders.end()) {
      verdict = std::max(verdict, Verdict::kUntested);
    } else if (!experts) {
      verdict = std::max(verdict, VerdictIn(found->second.layers, family));
    } else if (const std::optional<Faults>& faults = found->second.experts) {
      verdict = std::max(verdict, VerdictIn(*faults, family));
      saw_experts = true;
    }
  }
  if (!experts || saw_experts) return verdict;
  verdict = std::max(verdict, Verdict::kUntested);
  if (!usual_mixture_ || !usual_mixture_->loaders.contains(loader)) return verdict;
  return std::max(verdict,
                  VerdictIn(usual_mixture_->loaders.at(loader).experts.value_or(Faults{}), family));
}

const LoaderLimit* Architecture::FindLimit(Loader loader, std::string_view layer,
                                           std::string_view family) const {
  const LoaderLimit* worst = nullptr;
  for (const ArchitectureRow* row : rows_) {
    for (const LoaderLimit& limit : row->limits) {
      if (limit.loader == loader && (worst == nullptr || limit.verdict > worst->verdict) &&
          Matches(family, limit.families) && Matches(layer, limit.layers)) {
        worst = &limit;
      }
    }
  }
  return worst;
}

}  // namespace narrowcast::checkpoint
