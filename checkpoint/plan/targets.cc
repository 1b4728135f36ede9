#include "narrowcast/checkpoint/plan/targets.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

using Words = std::set<std::string>;

constexpr std::string_view kAnyStart = R"((.*\.)?)";

// "model.layers.3.mlp.up_proj" is "model.", "layers", "3" and "mlp.up_proj".
struct NumberedName {
  std::string prefix;
  std::string list;
  std::string number;
  std::string rest;
};

std::optional<NumberedName> ParseNumbered(const std::string& name) {
  static const LazyRE2 kNumbered{R"((?s)((?:[^.]*\.)*?)([^.]+)\.(\d+)\.(.+))"};
  NumberedName parts;
  if (!RE2::FullMatch(name, *kNumbered, &parts.prefix, &parts.list, &parts.number, &parts.rest)) {
    return std::nullopt;
  }
  return parts;
}

// Loaders add and drop these words, so they tell nothing.
bool IsWrapper(std::string_view word) { return word == "model" || word == "language_model"; }

// Quoted, the words that `prefix` has and `other` lacks.
Words OnlyIn(std::string_view prefix, std::string_view other) {
  const Words others = absl::StrSplit(other, '.');
  Words words;
  for (const std::string_view word : absl::StrSplit(prefix, '.', absl::SkipEmpty())) {
    if (!IsWrapper(word) && !others.contains(std::string(word))) words.insert(RE2::QuoteMeta(word));
  }
  return words;
}

std::string AnyOf(const auto& choices) {
  const std::string joined = absl::StrJoin(choices, "|");
  return choices.size() == 1 ? joined : "(" + joined + ")";
}

// Each loader has its own names for the experts' module and for their projections. transformers
// also looks for the word "experts" in the target.
std::string RestPattern(const std::string& rest) {
  static const LazyRE2 kExpert{R"((\w+\.)?experts\.\d+\..*)"};
  return RE2::FullMatch(rest, *kExpert) ? R"((\w+\.)?experts\..+)" : RE2::QuoteMeta(rest);
}

struct Numerically {
  bool operator()(const std::string& a, const std::string& b) const {
    return std::pair(a.size(), std::string_view(a)) < std::pair(b.size(), std::string_view(b));
  }
};

}  // namespace

Targets::Targets(const std::set<std::string>& all_names) : all_names_(all_names) {
  for (const std::string& name : all_names) {
    if (const auto parts = ParseNumbered(name)) prefixes_[parts->list].insert(parts->prefix);
  }
}

std::string Targets::StartOf(const std::string& prefix, const std::string& list) const {
  const auto before_list = [&](const Words& words) {
    return absl::StrCat(kAnyStart, AnyOf(words), R"(\.)", kAnyStart, RE2::QuoteMeta(list),
                        R"(\.\d)");
  };
  Words forbidden;
  std::string required;
  for (const std::string& other : prefixes_.at(list)) {
    if (other == prefix) continue;
    Words theirs = OnlyIn(other, prefix);
    const Words ours = OnlyIn(prefix, other);
    if (theirs.empty() && ours.empty()) return RE2::QuoteMeta(prefix);
    if (theirs.empty()) absl::StrAppend(&required, "(?=", before_list(ours), ")");
    forbidden.merge(theirs);
  }
  return absl::StrCat(forbidden.empty() ? "" : "(?!" + before_list(forbidden) + ")", required,
                      kAnyStart);
}

std::string Targets::ForUnnumbered(const std::string& name) const {
  std::string_view tail = name;
  for (size_t dot = tail.find('.'); dot != std::string_view::npos && IsWrapper(tail.substr(0, dot));
       dot = tail.find('.')) {
    tail.remove_prefix(dot + 1);
  }
  const bool shared = std::ranges::any_of(all_names_, [&](const std::string& other) {
    return other != name && ("." + other).ends_with(absl::StrCat(".", tail));
  });
  return absl::StrCat("re:", shared ? "" : kAnyStart, RE2::QuoteMeta(shared ? name : tail), "$");
}

std::vector<std::string> Targets::For(const std::set<std::string>& names) const {
  using Numbers = std::set<std::string, Numerically>;
  std::vector<std::string> targets;
  std::map<std::tuple<std::string, std::string, std::string>, Numbers> numbers;
  for (const std::string& name : names) {
    if (const auto parts = ParseNumbered(name)) {
      numbers[{parts->prefix, parts->list, RestPattern(parts->rest)}].insert(parts->number);
    } else {
      targets.push_back(ForUnnumbered(name));
    }
  }
  // Names that differ only after the same numbers share a target.
  std::map<std::string, Words> rests;
  for (const auto& [key, chosen] : numbers) {
    const auto& [prefix, list, rest] = key;
    rests[absl::StrCat(StartOf(prefix, list), RE2::QuoteMeta(list), R"(\.)", AnyOf(chosen))].insert(
        rest);
  }
  for (const auto& [start, choices] : rests) {
    targets.push_back(absl::StrCat("re:", start, R"(\.)", AnyOf(choices), "$"));
  }
  return targets;
}

}  // namespace narrowcast::checkpoint
