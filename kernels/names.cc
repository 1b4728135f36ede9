#include "narrowcast/kernels/names.h"

#include <array>
#include <bit>
#include <charconv>
#include <type_traits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/rules/cast_rule.h"
#include "narrowcast/kernels/spelling.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {
namespace {

using internal::ModeOption;
using internal::Vocabulary;

constexpr auto kTypeNames = [] {
  std::array<std::string_view, kFormats.size()> names;
  for (const Format& format : kFormats) names[IndexOf(format.type)] = format.name;
  return names;
}();
constexpr auto kRoundingNames = std::to_array<std::string_view>(
    {"half-even", "half-odd", "half-away", "half-toward-zero", "half-up", "half-down",
     "toward-zero", "away-from-zero", "floor", "ceil", "add-half-floor", "to-odd", "stochastic"});
constexpr auto kOverflowNames =
    std::to_array<std::string_view>({"saturate", "wrap", "nonfinite", "error"});
constexpr auto kSubnormalsNames =
    std::to_array<std::string_view>({"keep", "flush-inputs", "flush-outputs", "flush"});
constexpr auto kScaleRuleNames = std::to_array<std::string_view>(
    {"absmax", "minmax", "mx-floor", "mx-rceil", "mx-even", "nvfp4", "full-range"});

// "fp8" is not one of these, since that is a scheme.
constexpr auto kTypeAliases = std::to_array<Vocabulary::Alias>({
    {"fp64", "float64"},
    {"f64", "float64"},
    {"double", "float64"},
    {"fp32", "float32"},
    {"f32", "float32"},
    {"fp16", "float16"},
    {"f16", "float16"},
    {"half", "float16"},
    {"bf16", "bfloat16"},
    {"fp8_e4m3", "float8_e4m3fn"},
    {"fp8_e4m3fn", "float8_e4m3fn"},
    {"e4m3", "float8_e4m3fn"},
    {"fp8_e5m2", "float8_e5m2"},
    {"e5m2", "float8_e5m2"},
    {"fp8_e8m0", "float8_e8m0fnu"},
    {"e8m0", "float8_e8m0fnu"},
    {"fp6_e2m3", "float6_e2m3fn"},
    {"e2m3", "float6_e2m3fn"},
    {"fp6_e3m2", "float6_e3m2fn"},
    {"e3m2", "float6_e3m2fn"},
    {"fp4_e2m1", "float4_e2m1fn"},
    {"e2m1", "float4_e2m1fn"},
    {"e3m4", "float8_e3m4"},
});
constexpr auto kRoundingAliases = std::to_array<Vocabulary::Alias>({
    {"rne", "half-even"},
    {"nearest-even", "half-even"},
    {"rna", "half-away"},
    {"rtz", "toward-zero"},
    {"trunc", "toward-zero"},
    {"truncate", "toward-zero"},
    {"odd", "to-odd"},
    {"round-to-odd", "to-odd"},
});

constexpr Vocabulary kTypes = {"data type", kTypeNames, kTypeAliases};
constexpr Vocabulary kRoundings = {"rounding", kRoundingNames, kRoundingAliases};
constexpr Vocabulary kOverflows = {"overflow rule", kOverflowNames};
constexpr Vocabulary kSubnormals = {"rule for subnormals", kSubnormalsNames};
constexpr Vocabulary kScaleRules = {"scale rule", kScaleRuleNames};

template <auto kMember>
constexpr ModeOption OptionFor(std::string_view key, const Vocabulary& values) {
  return {key, values, [](const Modes& modes) { return static_cast<int>(modes.*kMember); },
          [](Modes& modes, int number) {
            modes.*kMember = static_cast<std::remove_reference_t<decltype(modes.*kMember)>>(number);
          }};
}

constexpr std::array kModeOptions = {OptionFor<&Modes::rounding>("rounding", kRoundings),
                                     OptionFor<&Modes::overflow>("overflow", kOverflows),
                                     OptionFor<&Modes::subnormals>("subnormals", kSubnormals)};
static_assert(kModeOptions.size() == sizeof(Modes), "each member of Modes needs a row");

std::string Fold(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

template <typename Enum>
absl::StatusOr<Enum> Parse(const Vocabulary& vocabulary, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const int number, vocabulary.NumberOf(name));
  return static_cast<Enum>(number);
}

template <typename Float, typename Bits>
std::string ShortestText(DataType from, DataType via, uint64_t code) {
  internal::Tally ignored;
  const internal::CastRule rule(
      FormatOf(from), FormatOf(via),
      {.rounding = Rounding::kHalfEven, .overflow = Overflow::kNonfinite});
  const auto value = std::bit_cast<Float>(static_cast<Bits>(rule.Apply(code, ignored)));
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

namespace internal {

std::string_view Vocabulary::NameOf(int number) const {
  if (number == 0) return "default";
  return number > 0 && number <= std::ssize(names) ? names[number - 1] : "unknown";
}

absl::StatusOr<int> Vocabulary::NumberOf(std::string_view name) const {
  for (const auto& [alias, meaning] : aliases) {
    if (Fold(alias) == Fold(name)) name = meaning;
  }
  for (int i = 0; i < std::ssize(names); ++i) {
    if (Fold(names[i]) == Fold(name)) return i + 1;
  }
  std::vector<std::string_view> known(names.begin(), names.end());
  for (const auto& [alias, meaning] : aliases) known.push_back(alias);
  return Invalid("unknown ", noun, " \"", absl::CHexEscape(name), "\"; choose from ",
                 absl::StrJoin(names, ", "), DidYouMean(name, known));
}

const Vocabulary& TypeVocabulary() { return kTypes; }
std::span<const ModeOption> ModeOptions() { return kModeOptions; }

}  // namespace internal

std::string_view Name(DataType type) { return kTypes.NameOf(static_cast<int>(type)); }
std::string_view Name(Rounding rounding) { return kRoundings.NameOf(static_cast<int>(rounding)); }
std::string_view Name(Overflow overflow) { return kOverflows.NameOf(static_cast<int>(overflow)); }
std::string_view Name(Subnormals rule) { return kSubnormals.NameOf(static_cast<int>(rule)); }
std::string_view Name(ScaleRule rule) { return kScaleRules.NameOf(static_cast<int>(rule)); }

absl::StatusOr<DataType> ParseDataType(std::string_view name) {
  return Parse<DataType>(kTypes, name);
}
absl::StatusOr<Rounding> ParseRounding(std::string_view name) {
  return Parse<Rounding>(kRoundings, name);
}
absl::StatusOr<Overflow> ParseOverflow(std::string_view name) {
  return Parse<Overflow>(kOverflows, name);
}
absl::StatusOr<Subnormals> ParseSubnormals(std::string_view name) {
  return Parse<Subnormals>(kSubnormals, name);
}
absl::StatusOr<ScaleRule> ParseScaleRule(std::string_view name) {
  return Parse<ScaleRule>(kScaleRules, name);
}

std::string ElementToString(DataType type, const void* data, int64_t index) {
  const Format& format = FormatOf(type);
  const uint64_t code = internal::LoadCode(static_cast<const uint8_t*>(data), format.bits, index);
  if (format.kind == FormatKind::kBool) return code != 0 ? "true" : "false";
  if (format.is_integer()) {
    const internal::Exact value = internal::Decode(format, code);
    return absl::StrCat(value.negative ? "-" : "", value.magnitude);
  }
  return type == DataType::kFloat32
             ? ShortestText<float, uint32_t>(type, type, code)
             : ShortestText<double, uint64_t>(type, DataType::kFloat64, code);
}

}  // namespace narrowcast
