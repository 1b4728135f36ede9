#include "narrowcast/kernels/names.h"

#include <array>
#include <bit>
#include <charconv>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/rules/cast_rule.h"
#include "narrowcast/kernels/spelling.h"

namespace narrowcast {
namespace {

using Names = std::span<const std::string_view>;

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

// Other names that people know them by. "fp8" is not one, since that is a scheme.
using Aliases = std::span<const std::pair<std::string_view, std::string_view>>;
constexpr auto kTypeAliases = std::to_array<Aliases::value_type>({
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
constexpr auto kRoundingAliases = std::to_array<Aliases::value_type>({
    {"rne", "half-even"},
    {"nearest-even", "half-even"},
    {"rna", "half-away"},
    {"rtz", "toward-zero"},
    {"trunc", "toward-zero"},
    {"truncate", "toward-zero"},
    {"odd", "to-odd"},
    {"round-to-odd", "to-odd"},
});

// Every enum here numbers its named values from 1.
template <typename Enum>
std::string_view NameIn(Names names, Enum value) {
  const auto number = static_cast<size_t>(value);
  if (number == 0) return "default";
  return number <= names.size() ? names[number - 1] : "unknown";
}

std::string Fold(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

template <typename Enum>
absl::StatusOr<Enum> Parse(std::string_view what, Names names, std::string_view name,
                           Aliases aliases = {}) {
  for (const auto& [alias, meaning] : aliases) {
    if (Fold(alias) == Fold(name)) name = meaning;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (Fold(names[i]) == Fold(name)) return static_cast<Enum>(i + 1);
  }
  std::vector<std::string_view> known(names.begin(), names.end());
  for (const auto& [alias, meaning] : aliases) known.push_back(alias);
  return absl::InvalidArgumentError(absl::StrCat("unknown ", what, " \"", absl::CHexEscape(name),
                                                 "\"; choose from ", absl::StrJoin(names, ", "),
                                                 DidYouMean(name, known)));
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

std::string_view Name(DataType type) { return NameIn(kTypeNames, type); }
std::string_view Name(Rounding rounding) { return NameIn(kRoundingNames, rounding); }
std::string_view Name(Overflow overflow) { return NameIn(kOverflowNames, overflow); }
std::string_view Name(Subnormals subnormals) { return NameIn(kSubnormalsNames, subnormals); }
std::string_view Name(ScaleRule rule) { return NameIn(kScaleRuleNames, rule); }

absl::StatusOr<DataType> ParseDataType(std::string_view name) {
  return Parse<DataType>("data type", kTypeNames, name, kTypeAliases);
}
absl::StatusOr<Rounding> ParseRounding(std::string_view name) {
  return Parse<Rounding>("rounding", kRoundingNames, name, kRoundingAliases);
}
absl::StatusOr<Overflow> ParseOverflow(std::string_view name) {
  return Parse<Overflow>("overflow rule", kOverflowNames, name);
}
absl::StatusOr<Subnormals> ParseSubnormals(std::string_view name) {
  return Parse<Subnormals>("rule for subnormals", kSubnormalsNames, name);
}
absl::StatusOr<ScaleRule> ParseScaleRule(std::string_view name) {
  return Parse<ScaleRule>("scale rule", kScaleRuleNames, name);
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
