#include "narrowcast/reference/rule.h"

#include <algorithm>
#include <bit>

#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/rules/cast_rule.h"

namespace narrowcast::reference {
namespace {

using internal::CastRule;
using internal::Decode;
using internal::Exact;
using internal::Tally;
using enum Rule::Range;

constexpr auto kRangeNames = std::to_array<std::string_view>(
    {"saturate", "wrap", "nonfinite", "saturate-finite", "wrap-saturated-int32",
     "wrap-saturated-int64", "wrap-lowest-int32", "wrap-lowest-int64"});
constexpr auto kNanNames =
    std::to_array<std::string_view>({"nan", "zero", "either-zero", "lowest", "highest"});
constexpr auto kTinyNames =
    std::to_array<std::string_view>({"as-rounded", "before-rounding", "unbounded"});

uint64_t Encoded(const Format& to, Rounding rounding, Overflow overflow, const Exact& value,
                 Tally& tally) {
  return CastRule(to, to, {.rounding = rounding, .overflow = overflow}).Encode(value, tally);
}

bool IsTiny(const Format& to, const Exact& value) {
  return value.magnitude != 0 && !value.infinite &&
         value.exponent + 63 - internal::LeadingZeros(value.magnitude) < 1 - to.bias;
}

bool IsFlushed(const Format& to, const Rule& rule, Exact value, uint64_t code) {
  if (to.kind != FormatKind::kFloat || !internal::FlushesOutputs(rule.subnormals)) return false;
  if (rule.tiny == Rule::Tiny::kAsRounded) return IsTiny(to, Decode(to, code));
  if (rule.tiny == Rule::Tiny::kBeforeRounding || !IsTiny(to, value)) return IsTiny(to, value);
  // Twice the value has all its precision, if it is anywhere near the smallest normal number.
  ++value.exponent;
  Tally ignored;
  Exact rounded = Decode(to, Encoded(to, rule.rounding, Overflow::kSaturate, value, ignored));
  --rounded.exponent;
  return rounded.magnitude == 0 || IsTiny(to, rounded);
}

uint64_t Round(const Format& to, const Rule& rule, const Exact& value) {
  Tally tally;
  if (rule.range >= kWrapSaturatedInt32) {
    const bool narrow = rule.range == kWrapSaturatedInt32 || rule.range == kWrapLowestInt32;
    const Format& wide = FormatOf(narrow ? DataType::kInt32 : DataType::kInt64);
    uint64_t code = Encoded(wide, rule.rounding, Overflow::kSaturate, value, tally);
    if (tally.overflow > 0 && rule.range >= kWrapLowestInt32) code = wide.sign_bit;
    return Encoded(to, rule.rounding, Overflow::kWrap, Decode(wide, code), tally);
  }
  const bool nonfinite =
      rule.range == kNonfinite || (rule.range == kSaturateFinite && value.infinite);
  const Overflow overflow = nonfinite             ? Overflow::kNonfinite
                            : rule.range == kWrap ? Overflow::kWrap
                                                  : Overflow::kSaturate;
  const uint64_t code = Encoded(to, rule.rounding, overflow, value, tally);
  if (!IsFlushed(to, rule, value, code)) return code;
  return value.negative && to.has_negative_zero ? to.sign_bit : 0;
}

std::vector<Rule::Range> RangesFor(const Format& from, const Format& to) {
  if (to.has_nan()) {
    return from.has_infinity ? std::vector{kSaturate, kNonfinite, kSaturateFinite}
                             : std::vector{kSaturate, kNonfinite};
  }
  if (!to.is_integer()) return {kSaturate};
  if (!from.is_float()) return {kSaturate, kWrap};
  return {kSaturate,        kWrap,           kWrapSaturatedInt32, kWrapSaturatedInt64,
          kWrapLowestInt32, kWrapLowestInt64};
}

std::vector<Rule::Nan> NansFor(const Format& from, const Format& to) {
  using enum Rule::Nan;
  if (!from.has_nan()) return {kUsual};
  std::vector nans = {kUsual, kLowest, kHighest};
  if (to.has_nan() || to.kind == FormatKind::kBool) nans.push_back(kZero);
  if (to.has_negative_zero) nans.push_back(kEitherZero);
  return nans;
}

std::vector<DataType> DetoursFor(const Format& from, const Format& to) {
  std::vector<DataType> detours = {{}};
  for (const DataType type : {DataType::kFloat32, DataType::kFloat16, DataType::kBfloat16}) {
    if (type != from.type && type != to.type && from.bits >= 16) detours.push_back(type);
  }
  return detours;
}

// Gives each rule each value of one of its parts.
template <typename Part>
void Vary(std::vector<Rule>& rules, Part Rule::* part, const std::vector<Part>& values) {
  std::vector<Rule> varied;
  for (Rule rule : rules) {
    for (const Part value : values) {
      rule.*part = value;
      varied.push_back(rule);
    }
  }
  rules = std::move(varied);
}

}  // namespace

int Rule::faults() const {
  return (range > kNonfinite ? 1 : 0) + (nan != Nan::kUsual ? 1 : 0) +
         (tiny != Tiny::kAsRounded ? 1 : 0) + (via != DataType{} ? 1 : 0);
}

std::array<std::pair<std::string_view, std::string_view>, 6> Rule::Describe(
    const Pair& pair) const {
  const std::string_view usual_nan = pair.to == DataType::kBool    ? "true"
                                     : FormatOf(pair.to).has_nan() ? "nan"
                                                                   : "zero";
  return {{{"rounding", Name(rounding)},
           {"overflow", kRangeNames[static_cast<size_t>(range)]},
           {"subnormals", Name(subnormals)},
           {"nan", nan == Nan::kUsual ? usual_nan : kNanNames[static_cast<size_t>(nan)]},
           {"tininess", kTinyNames[static_cast<size_t>(tiny)]},
           {"via", via == DataType{} ? "none" : Name(via)}}};
}

std::vector<Rule> RulesFor(const Pair& pair) {
  const Format& from = FormatOf(pair.from);
  const Format& to = FormatOf(pair.to);
  std::vector<Rule> rules;
  for (int number = 1; number <= static_cast<int>(Rounding::kOdd); ++number) {
    const auto rounding = static_cast<Rounding>(number);
    const bool adds_half = rounding == Rounding::kAddHalfFloor;
    if (adds_half && (from.type != DataType::kFloat32 || !to.is_integer())) continue;
    rules.push_back({rounding});
  }
  using enum Subnormals;
  Vary(rules, &Rule::range, RangesFor(from, to));
  Vary(rules, &Rule::subnormals, {kKeep, kFlushInputs, kFlushOutputs, kFlush});
  Vary(rules, &Rule::nan, NansFor(from, to));
  Vary(rules, &Rule::via, DetoursFor(from, to));
  Vary(rules, &Rule::tiny,
       {Rule::Tiny::kAsRounded, Rule::Tiny::kBeforeRounding, Rule::Tiny::kUnbounded});
  std::erase_if(rules, [&](const Rule& rule) {
    return rule.tiny != Rule::Tiny::kAsRounded &&
           (to.kind != FormatKind::kFloat || !internal::FlushesOutputs(rule.subnormals));
  });
  std::ranges::stable_sort(rules, {}, [](const Rule& rule) { return rule.faults(); });
  return rules;
}

uint64_t Canonical(DataType type, uint64_t code) {
  if (type == DataType::kBool) return code != 0 ? 1 : 0;
  return Decode(FormatOf(type), code).nan ? FormatOf(type).nan_code : code;
}

uint64_t Apply(const Pair& pair, const Rule& rule, uint64_t input) {
  const Format& from = FormatOf(pair.from);
  const Format& to = FormatOf(pair.to);
  Tally ignored;
  Exact value = Decode(
      from, internal::FlushesInputs(rule.subnormals) ? internal::Flushed(from, input) : input);
  if (value.nan && rule.nan == Rule::Nan::kUsual) {
    return Encoded(to, rule.rounding, Overflow::kSaturate, value, ignored);
  }
  if (value.nan && rule.nan == Rule::Nan::kHighest) return to.max_code;
  if (value.nan && rule.nan == Rule::Nan::kLowest) {
    return to.kind == FormatKind::kFloat ? to.sign_bit | to.max_code : to.sign_bit;
  }
  if (value.nan) return 0;
  if (rule.via != DataType{}) {
    const Format& via = FormatOf(rule.via);
    value = Decode(via, Encoded(via, Rounding::kHalfEven, Overflow::kNonfinite, value, ignored));
  }
  if (rule.rounding == Rounding::kAddHalfFloor) {
    const Format& single = FormatOf(DataType::kFloat32);
    const auto bits = static_cast<uint32_t>(
        Encoded(single, Rounding::kHalfEven, Overflow::kNonfinite, value, ignored));
    value = Decode(single, std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F));
  }
  return Round(to, rule, value);
}

bool Explains(const Pair& pair, const Rule& rule, uint64_t input, uint64_t output) {
  if (rule.nan == Rule::Nan::kEitherZero && output == FormatOf(pair.to).sign_bit &&
      Decode(FormatOf(pair.from), input).nan) {
    return true;
  }
  return Apply(pair, rule, input) == output;
}

}  // namespace narrowcast::reference
