#include "narrowcast/checkpoint/plan/form.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "narrowcast/checkpoint/plan/findings.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

// A selection, and what each loader makes of it.
struct Judged {
  Selection selection;
  std::map<Loader, Finding> findings;
  std::set<Loader> asked;
  std::vector<Loader> served;  // Those of `asked` in which it is right, or may be untested.
  bool acceptable = false;
};

// Says the commonest reason why the matrices were skipped.
absl::Status NothingToQuantize(std::span<const Layer> layers) {
  std::map<std::string_view, std::vector<std::string_view>> skipped;
  for (const Layer& layer : layers) {
    if (layer.is_matrix()) skipped[layer.skip.reason].push_back(layer.name);
  }
  if (skipped.empty()) return absl::FailedPreconditionError("no layer can be quantized");
  const auto& [reason, names] =
      *std::ranges::max_element(skipped, {}, [](const auto& each) { return each.second.size(); });
  return absl::FailedPreconditionError(absl::StrCat(
      "no layer can be quantized; ", files::Quoted(names[0]), " is skipped: ", reason));
}

absl::StatusOr<Judged> Judge(const Subject& subject, const QuantizeOptions& options) {
  Judged judged;
  ABSL_ASSIGN_OR_RETURN(judged.selection,
                        Select(subject.weights, subject.architecture, subject.config, options));
  const std::vector<Layer>& layers = judged.selection.layers;
  if (std::ranges::none_of(layers, [](const Layer& layer) { return layer.scheme.has_value(); })) {
    return NothingToQuantize(layers);
  }
  judged.acceptable = true;
  if (!subject.architecture.named()) return judged;
  ABSL_ASSIGN_OR_RETURN(judged.asked, ParseLoaders(options));
  for (const LoaderName& name : kLoaders) {
    const Finding& finding = judged.findings[name.loader] =
        FindingOf(name.loader, subject.architecture, subject.table, layers);
    if (!judged.asked.contains(name.loader)) continue;
    if (finding.verdict <= (options.untested ? Verdict::kUntested : Verdict::kRight)) {
      judged.served.push_back(name.loader);
    } else if (finding.verdict > Verdict::kRejects || !options.loaders.empty()) {
      judged.acceptable = false;
    }
  }
  judged.acceptable = judged.acceptable && !judged.served.empty();
  return judged;
}

// Each changes as little as it can. Of each list, the first that serves the most loaders is
// offered.
std::vector<std::vector<QuantizeOptions>> Alternatives(const QuantizeOptions& options) {
  std::vector<std::string> schemes = {"int4-group128", "mxfp4", "nvfp4"};
  const bool eight_bit = ParseSchemes(options)->back().scheme.bits() == 8;
  schemes.insert(eight_bit ? schemes.begin() : schemes.end(), "fp8-channel");
  std::vector<std::vector<QuantizeOptions>> lists(1);
  if (!options.include.empty()) lists[0].emplace_back(options).include.clear();
  for (const std::string& scheme : schemes) lists[0].emplace_back(options).schemes = {scheme};
  for (const LoaderName& name : kLoaders) {
    std::vector<QuantizeOptions>& list = lists.emplace_back(2, options);
    list[0].loaders = list[1].loaders = {std::string(name.key)};
    list[1].untested = true;
  }
  return lists;
}

std::string Titles(const std::vector<Loader>& loaders) {
  return absl::StrJoin(loaders, " and ",
                       [](std::string* out, Loader each) { out->append(NameOf(each).title); });
}

// Lines of a caption and the options under it. Another scheme is offered only if no loader rejects
// it, unless there is no such scheme.
std::string WaysOut(const Subject& subject, const QuantizeOptions& options,
                    const SpellOptions& spell) {
  std::string text;
  for (const std::vector<QuantizeOptions>& list : Alternatives(options)) {
    std::string best;
    size_t most_served = 0;
    for (const QuantizeOptions& other : list) {
      const absl::StatusOr<Judged> judged = Judge(subject, other);
      if (!judged.ok() || !judged->acceptable || judged->served.size() <= most_served) continue;
      most_served = judged->served.size();
      best = absl::StrCat("\nFor ", Titles(judged->served), most_served == 1 ? " alone" : "",
                          other.untested ? ", untested" : "", ":\n  ", spell(other));
      if (most_served == judged->asked.size()) break;
    }
    text += best;
  }
  return text;
}

absl::Status Refusal(const Subject& subject, const QuantizeOptions& options, const Judged& judged,
                     const SpellOptions& spell) {
  QuantizeOptions untested = options;
  untested.untested = true;
  const std::optional<std::string>& unknown = subject.architecture.unknown_type();
  std::vector<std::string> causes;
  if (unknown && !options.untested) {
    causes.push_back("the architecture " + files::Quoted(*unknown) +
                     " has not been tested in any loader, so its layers would be chosen by their "
                     "names, and it might load and compute garbage");
  }
  for (const Loader loader : judged.asked) {
    const Finding& finding = judged.findings.at(loader);
    if (finding.verdict > (unknown || options.untested ? Verdict::kUntested : Verdict::kRight)) {
      causes.push_back(finding.sentence);
    }
  }
  const std::string cause = absl::StrJoin(causes, "; ") + ". Nothing was written.";
  if (!unknown) return absl::FailedPreconditionError(cause + WaysOut(subject, options, spell));
  return absl::FailedPreconditionError(
      cause +
      (Judge(subject, untested)->acceptable
           ? "\nTo write it all the same, and check its output yourself:\n  " + spell(untested)
           : WaysOut(subject, untested, spell)));
}

}  // namespace

absl::StatusOr<Form> ChooseForm(const Subject& subject, const QuantizeOptions& options,
                                const SpellOptions& spell) {
  ABSL_ASSIGN_OR_RETURN(Judged judged, Judge(subject, options));
  if (!judged.acceptable) return Refusal(subject, options, judged, spell);
  Form form{std::move(judged.selection), judged.served};
  for (const auto& [loader, finding] : judged.findings) {
    if (finding.verdict == Verdict::kRight) continue;
    if (judged.asked.contains(loader)) form.selection.notes.push_back(finding.sentence);
    if (std::ranges::count(form.loaders, loader) > 0) form.untested = true;
    if (loader == Loader::kTransformers) {
      form.misread_by_transformers = finding.verdict == Verdict::kWrong;
    }
  }
  return form;
}

}  // namespace narrowcast::checkpoint
