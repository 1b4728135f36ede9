#include "narrowcast/checkpoint/plan/findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "narrowcast/checkpoint/model/experts.h"

namespace narrowcast::checkpoint {
namespace {

// transformers reads every layer's experts in one way. Only its way for FP8 passes plain ones on.
bool TransformersMisreadsExperts(const Architecture& architecture, std::span<const Layer> layers) {
  const StackedExperts* const stacked = architecture.stacked();
  if (stacked != nullptr && stacked->quantized != StackedExperts::Quantized::kSplit) return false;
  const auto is_expert = [&](const Layer& layer) {
    return layer.is_matrix() && ExpertsOwner(layer.name) && !architecture.FindPlain(layer.name);
  };
  const auto first = std::ranges::find_if(
      layers, [&](const Layer& layer) { return layer.scheme && is_expert(layer); });
  if (first == layers.end()) return false;
  const LayerScheme& assumed = *first->scheme;
  return std::ranges::any_of(layers, [&](const Layer& layer) {
    const bool alike = layer.scheme ? layer.scheme->name == assumed.name
                                    : assumed.dtype == DataType::kFloat8E4m3fn;
    return !alike && is_expert(layer);
  });
}

// The sweep quantizes nothing that must be included. Both loaders take an output head, and
// transformers takes any Linear layer.
bool IsUntestedInclusion(Loader loader, const Architecture& architecture, const Layer& layer) {
  if (!layer.included) return false;
  if (IsTokenEmbedding(layer.name)) return !architecture.packs_embedding();
  const bool head =
      std::ranges::any_of(architecture.Names(layer.name),
                          [](const std::string& name) { return name.ends_with("lm_head"); });
  return loader == Loader::kVllm && !head;
}

std::string Sentence(std::string_view release, Verdict verdict, std::string_view what,
                     std::string_view reason) {
  const std::string because = reason.empty() ? "" : absl::StrCat(", since ", reason);
  if (verdict == Verdict::kUntested)
    return absl::StrCat(release, " has not been tested with ", what);
  if (verdict != Verdict::kWrong)
    return absl::StrCat(release, " raises an error for ", what, because);
  return absl::StrCat(release, " would load ", what, " and compute wrong results", because);
}

}  // namespace

Finding FindingOf(Loader loader, const Architecture& architecture, const SweepTable& table,
                  std::span<const Layer> layers) {
  Finding worst;
  const auto find = [&](Verdict verdict, std::string_view reason, const auto&... what) {
    if (verdict <= worst.verdict) return;
    worst = {verdict, Sentence(table.Release(loader), verdict, absl::StrCat(what...), reason)};
  };
  const std::string model = files::Quoted(architecture.model_type());
  for (const Layer& layer : layers) {
    if (!layer.scheme) continue;
    const std::string family = layer.scheme->Family();
    const std::string in = " in " + layer.scheme->Label();
    const bool expert = ExpertsOwner(layer.name).has_value();
    find(architecture.SweptVerdict(loader, expert, family), "", expert ? "the experts of " : "",
         "the architecture ", model, in);
    if (loader == Loader::kTransformers && layer.scheme->layout->traits().packed &&
        architecture.IsUnpackable(layer.name)) {
      find(Verdict::kCrashes, "it cannot initialize this model's layers if they are packed",
           "the architecture ", model, in);
    }
    if (const LoaderLimit* const limit = architecture.FindLimit(loader, layer.name, family)) {
      find(limit->verdict, limit->reason, files::Quoted(layer.name), in);
    } else if (IsUntestedInclusion(loader, architecture, layer)) {
      find(Verdict::kUntested, "", files::Quoted(layer.name), in);
    }
  }
  if (loader == Loader::kTransformers && TransformersMisreadsExperts(architecture, layers)) {
    find(Verdict::kWrong,
         "it needs all experts in one scheme, and takes unquantized ones only beside FP8",
         "these experts");
  }
  return worst;
}

}  // namespace narrowcast::checkpoint
