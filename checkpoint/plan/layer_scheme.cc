#include "narrowcast/checkpoint/plan/layer_scheme.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/files/name_patterns.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/spelling.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

constexpr std::string_view kWithActivations = " (with activations)";

// Null if no checkpoint can have the scheme. Loaders fuse layers, so no scale may be a tensor's.
const Layout* LayoutFor(const Scheme& scheme, bool weights_only) {
  if (scheme.blocks == Scheme::Blocks::kTensor) return nullptr;
  for (const Layout* layout : Layouts()) {
    if (layout->Takes(scheme, weights_only)) return layout;
  }
  return nullptr;
}

bool IsEightBit(const Scheme& scheme) { return FormatOf(scheme.dtype).bits == 8; }

// Whether a loader reads the scales of the two rules alike.
bool IsInterchangeable(ScaleRule rule, const Scheme& scheme) {
  if (scheme.rule == ScaleRule::kFullRange && rule == ScaleRule::kAbsmax) return true;
  return rule == scheme.rule || (IsMx(rule) && IsMx(scheme.rule));
}

absl::Status ApplyRule(const QuantizeOptions& options, std::vector<SchemeChoice>& choices) {
  ABSL_ASSIGN_OR_RETURN(const ScaleRule rule,
                        Prefixed(ParseScaleRule(options.rule), options.spell("rule"), ": "));
  bool used = false;
  for (auto& [pattern, scheme] : choices) {
    if (!IsInterchangeable(rule, scheme)) continue;
    scheme.rule = rule;
    used = true;
  }
  if (used) return absl::OkStatus();
  return Invalid(options.spell("rule"), " ", Name(rule), " does not fit ",
                 choices.back().scheme.name);
}

absl::Status ApplySearch(const QuantizeOptions& options, std::vector<SchemeChoice>& choices) {
  const files::SpellOption spell = options.spell;
  bool used = false;
  for (auto& [pattern, scheme] : choices) {
    used |= scheme.search = !IsEightBit(scheme);
    if (!internal::SearchesBothSigns(scheme.rule, FormatOf(scheme.dtype))) continue;
    return Invalid("a search under ", spell("rule"), " absmax gives negative scales, which some ",
                   "loaders misread; leave out ", spell("rule"));
  }
  if (used || !options.searches()) return absl::OkStatus();
  return Invalid(spell("search"), " and ", spell("calibration"), " are for the 4-bit schemes; ",
                 "they would gain little for ", choices.back().scheme.name);
}

}  // namespace

absl::StatusOr<LayerScheme> LayerScheme::Find(std::string_view name, bool weights_only) {
  const absl::StatusOr<Scheme> found = FindScheme(name);
  const Layout* const layout = found.ok() ? LayoutFor(*found, weights_only) : nullptr;
  if (layout == nullptr) {
    std::vector<std::string_view> names;
    for (const Scheme& scheme : Schemes()) {
      if (LayoutFor(scheme, weights_only) != nullptr) names.push_back(scheme.name);
    }
    return Invalid("a checkpoint's scheme is one of ", absl::StrJoin(names, ", "), ", not ",
                   files::Quoted(name), DidYouMean(name, names));
  }
  LayerScheme scheme{*found, layout, IsEightBit(*found) && !weights_only};
  // These two are compressed-tensors' rules, and lose less than the formats' usual ones.
  if (IsMx(scheme.rule)) scheme.rule = ScaleRule::kMxEven;
  if (scheme.dtype == DataType::kInt4 && scheme.rule == ScaleRule::kAbsmax) {
    scheme.rule = ScaleRule::kFullRange;
  }
  return scheme;
}

LayerScheme LayerScheme::PlainFp8() { return *Find("fp8-channel", /*weights_only=*/true); }

std::string LayerScheme::Label() const {
  if (IsEightBit(*this)) return absl::StrCat(name, activations ? "" : " (weights only)");
  return absl::StrCat(name, activations ? kWithActivations : "");
}

std::string LayerScheme::Family() const {
  return absl::StrReplaceAll(Label(), {{absl::StrCat("-group", size), ""}, {kWithActivations, ""}});
}

std::optional<Skip> LayerScheme::WhyUnfit(const Shape& shape) const {
  if (blocks == Blocks::kTile && (shape[0] % size != 0 || shape[1] % size != 0)) {
    return Skip{absl::StrCat("it is not whole blocks of ", size, " by ", size)};
  }
  const int64_t group = std::max<int64_t>(size, layout->traits().word_bits / bits());
  if (shape.back() % group == 0) return std::nullopt;
  return Skip{absl::StrCat("its rows are not whole groups of ", group)};
}

// Groups are halved, and tiles give way to channels.
std::optional<LayerScheme> LayerScheme::Fallback() const {
  const ScaleRule usual_rule = FindScheme(name)->rule;
  for (const Scheme& other : Schemes()) {
    const bool next = blocks == Blocks::kTile ? other.blocks == Blocks::kChannel
                                              : blocks == Blocks::kGroup && 2 * other.size == size;
    if (!next || other.dtype != dtype || other.rule != usual_rule) continue;
    LayerScheme fallback = *this;
    static_cast<Scheme&>(fallback) = other;
    fallback.rule = rule;
    return fallback;
  }
  return std::nullopt;
}

absl::StatusOr<std::set<Loader>> ParseLoaders(const QuantizeOptions& options) {
  std::set<Loader> loaders;
  for (const std::string& key : options.loaders) {
    const auto* const found =
        std::ranges::find(kLoaders, absl::AsciiStrToLower(key), &LoaderName::key);
    if (found == kLoaders.end()) {
      return Invalid("a loader is transformers or vllm, not ", files::Quoted(key));
    }
    loaders.insert(found->loader);
  }
  if (!loaders.empty()) return loaders;
  for (const LoaderName& name : kLoaders) loaders.insert(name.loader);
  return loaders;
}

absl::StatusOr<std::vector<SchemeChoice>> ParseSchemes(const QuantizeOptions& options) {
  const std::string option = options.spell("schemes");
  if (options.schemes.empty()) return Invalid("give ", option, ", such as fp8-channel or nvfp4");
  std::vector<SchemeChoice> choices;
  std::optional<LayerScheme> otherwise;
  for (const std::string& text : options.schemes) {
    const size_t equals = text.rfind('=');
    ABSL_ASSIGN_OR_RETURN(const LayerScheme scheme,
                          LayerScheme::Find(text.substr(equals + 1), options.weights_only));
    if (equals != std::string::npos && equals > 0) {
      choices.insert(choices.begin(), {text.substr(0, equals), scheme});
      ABSL_RETURN_IF_ERROR(files::NamePatterns::Parse({choices.front().pattern}).status());
    } else if (std::exchange(otherwise, scheme)) {
      return Invalid("only one ", option,
                     " can be for all layers; give the others as PATTERN=NAME");
    }
  }
  if (otherwise) choices.push_back({"", *otherwise});
  if (!options.rule.empty()) ABSL_RETURN_IF_ERROR(ApplyRule(options, choices));
  if (options.searches() || options.compressed) ABSL_RETURN_IF_ERROR(ApplySearch(options, choices));
  ABSL_RETURN_IF_ERROR(files::NamePatterns::Parse(options.ignore).status());
  ABSL_RETURN_IF_ERROR(files::NamePatterns::Parse(options.include).status());
  ABSL_RETURN_IF_ERROR(ParseLoaders(options).status());
  return choices;
}

}  // namespace narrowcast::checkpoint
