#include "narrowcast/checkpoint/plan/layer_scheme.h"

#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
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

struct SchemeRow {
  std::string_view name;
  const Layout& (*layout)();
  std::string_view fallback;
};

constexpr auto kSchemeRows = std::to_array<SchemeRow>({
    {"fp8-channel", EightBitLayout},
    {"fp8-block", EightBitLayout, "fp8-channel"},
    {"int8-channel", EightBitLayout},
    {"mxfp8", EightBitLayout},
    {"mxfp4", PackedFloatLayout},
    {"nvfp4", PackedFloatLayout},
    {"int4-group128", PackedIntegerLayout, "int4-group64"},
    {"int4-group64", PackedIntegerLayout, "int4-group32"},
    {"int4-group32", PackedIntegerLayout},
    {"int4-group128-asym", PackedIntegerLayout, "int4-group64-asym"},
    {"int4-group64-asym", PackedIntegerLayout, "int4-group32-asym"},
    {"int4-group32-asym", PackedIntegerLayout},
});

bool IsEightBit(const Scheme& scheme) { return FormatOf(scheme.dtype).bits == 8; }

// Whether a loader reads the scales of the two rules alike.
bool IsInterchangeable(ScaleRule rule, const Scheme& scheme) {
  if (scheme.rule == ScaleRule::kFullRange && rule == ScaleRule::kAbsmax) return true;
  return rule == scheme.rule || (IsMx(rule) && IsMx(scheme.rule));
}

absl::Status ApplyRule(const std::string& name, std::vector<SchemeChoice>& choices) {
  const absl::StatusOr<ScaleRule> rule = ParseScaleRule(name);
  if (!rule.ok()) return Prefixed(rule.status(), "--rule: ");
  bool used = false;
  for (auto& [pattern, scheme] : choices) {
    if (!IsInterchangeable(*rule, scheme)) continue;
    scheme.rule = *rule;
    used = true;
  }
  if (used) return absl::OkStatus();
  return Invalid("--rule ", Name(*rule), " does not fit ", choices.back().scheme.name);
}

}  // namespace

absl::StatusOr<LayerScheme> LayerScheme::Find(std::string_view name, bool weights_only) {
  const absl::StatusOr<Scheme> found = FindScheme(name);
  const auto row = std::ranges::find(kSchemeRows, found.ok() ? found->name : "", &SchemeRow::name);
  if (row == kSchemeRows.end()) {
    std::array<std::string_view, kSchemeRows.size()> names;
    std::ranges::transform(kSchemeRows, names.begin(), &SchemeRow::name);
    return Invalid("a checkpoint's --scheme is one of ", absl::StrJoin(names, ", "), ", not ",
                   files::Quoted(name), DidYouMean(name, names));
  }
  LayerScheme scheme{*found, &row->layout(), IsEightBit(*found) && !weights_only};
  // These two are compressed-tensors' rules, and lose less than the formats' usual ones.
  if (IsMx(scheme.rule)) scheme.rule = ScaleRule::kMxEven;
  if (scheme.dtype == DataType::kInt4 && scheme.rule == ScaleRule::kAbsmax) {
    scheme.rule = ScaleRule::kFullRange;
  }
  // vLLM takes integers with float activations only if they are packed.
  if (scheme.dtype == DataType::kInt8 && weights_only) scheme.layout = &PackedIntegerLayout();
  return scheme;
}

std::string LayerScheme::Label() const {
  return absl::StrCat(name, IsEightBit(*this) && !activations ? " (weights only)" : "");
}

std::string LayerScheme::Family() const {
  return absl::StrReplaceAll(Label(), {{absl::StrCat("-group", size), ""}});
}

bool LayerScheme::packed() const { return layout != &EightBitLayout(); }

std::string LayerScheme::WhyUnfit(const Shape& shape) const {
  if (blocks == Blocks::kTile && (shape[0] % size != 0 || shape[1] % size != 0)) {
    return absl::StrCat("it is not whole blocks of ", size, " by ", size);
  }
  const int64_t word = layout == &PackedIntegerLayout() ? 32 / FormatOf(dtype).bits : 1;
  const int64_t group = std::max(size, word);
  if (shape.back() % group != 0) return absl::StrCat("its rows are not whole groups of ", group);
  return "";
}

std::optional<LayerScheme> LayerScheme::Fallback() const {
  const std::string_view next = std::ranges::find(kSchemeRows, name, &SchemeRow::name)->fallback;
  if (next.empty()) return std::nullopt;
  LayerScheme fallback = *Find(next, !activations);
  fallback.rule = rule;
  fallback.search = search;
  return fallback;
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
  if (options.schemes.empty()) return Invalid("give --scheme, such as fp8-channel or nvfp4");
  std::vector<SchemeChoice> choices;
  std::optional<LayerScheme> otherwise;
  for (const std::string& text : options.schemes) {
    const size_t equals = text.rfind('=');
    ABSL_ASSIGN_OR_RETURN(const LayerScheme scheme,
                          LayerScheme::Find(text.substr(equals + 1), options.weights_only));
    if (equals != std::string::npos && equals > 0) {
      choices.insert(choices.begin(), {text.substr(0, equals), scheme});
      NARROWCAST_RETURN_IF_ERROR(files::NamePatterns::Parse({choices.front().pattern}).status());
    } else if (std::exchange(otherwise, scheme)) {
      return Invalid("only one --scheme can be for all layers; give the others as PATTERN=NAME");
    }
  }
  if (otherwise) choices.push_back({"", *otherwise});
  if (!options.rule.empty()) NARROWCAST_RETURN_IF_ERROR(ApplyRule(options.rule, choices));
  if (options.search || !options.calibration.empty()) {
    for (auto& [pattern, scheme] : choices) {
      scheme.search = !IsEightBit(scheme);
      if (!internal::SearchesBothSigns(scheme.rule, FormatOf(scheme.dtype))) continue;
      return Invalid(
          "a search under --rule absmax gives negative scales, which some loaders misread; leave "
          "out --rule");
    }
    if (std::ranges::none_of(choices, [](const auto& choice) { return choice.scheme.search; })) {
      return Invalid(
          "--search and --calibration are for the 4-bit schemes; they would gain little for ",
          choices.back().scheme.name);
    }
  }
  NARROWCAST_RETURN_IF_ERROR(files::NamePatterns::Parse(options.ignore).status());
  NARROWCAST_RETURN_IF_ERROR(files::NamePatterns::Parse(options.include).status());
  NARROWCAST_RETURN_IF_ERROR(ParseLoaders(options).status());
  return choices;
}

}  // namespace narrowcast::checkpoint
