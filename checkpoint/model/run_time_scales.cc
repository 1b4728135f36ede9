#include "narrowcast/checkpoint/model/run_time_scales.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "narrowcast/kernels/hot_pairs.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

constexpr float kLargestFp8 = internal::MaxValue(FormatOf(DataType::kFloat8E4m3fn));
constexpr float kLargestFp4 = internal::MaxValue(FormatOf(DataType::kFloat4E2m1fn));

// What was only ever zero gets a range of 1. Under the floor, a scale's reciprocal would overflow.
float RangeFor(float largest) { return largest == 0 ? 1 : std::max(largest, 0x1p-100F); }

}  // namespace

bool IsRunTimeScale(std::string_view name) {
  static const LazyRE2 kNames{
      R"((?s).*[._](input_(global_)?scale|input_zero_point|activation_scale)|.*\.(q|kv)_scale)"};
  return RE2::FullMatch(name, *kNames) || IsCacheScale(name);
}

bool IsCacheScale(std::string_view name) {
  static const LazyRE2 kNames{R"((?s).*\.[kv]_(scale|zero_point))"};
  return RE2::FullMatch(name, *kNames);
}

std::string InputScaleName(std::string_view layer) {
  return absl::StrCat(layer, ".input_global_scale");
}

RunTimeScale InputScale(std::string_view layer, float largest_input) {
  return {InputScaleName(layer), kLargestFp8 * kLargestFp4 / RangeFor(largest_input)};
}

std::optional<std::string_view> AttentionOfKeys(std::string_view weight) {
  static const LazyRE2 kKeys{R"((?s)(.*\.self_attn)\.(?:k|qkv)_proj\.weight)"};
  std::string_view attention;
  if (!RE2::FullMatch(weight, *kKeys, &attention)) return std::nullopt;
  return attention;
}

RunTimeScale KeyScale(std::string_view attention, float largest_key) {
  return {absl::StrCat(attention, ".k_scale"), RangeFor(largest_key) / kLargestFp8};
}

RunTimeScale ValueScale(std::string_view attention, float largest_value) {
  return {absl::StrCat(attention, ".v_scale"), RangeFor(largest_value) / kLargestFp8};
}

}  // namespace narrowcast::checkpoint
