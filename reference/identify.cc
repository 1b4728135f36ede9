#include "narrowcast/reference/identify.h"

#include <algorithm>
#include <functional>
#include <map>
#include <span>

#include "absl/strings/str_format.h"
#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/reference/report_text.h"
#include "narrowcast/reference/vectors.h"

namespace narrowcast::reference {
namespace {

using files::Json;

struct Observation {
  uint64_t input = 0;
  uint64_t output = 0;
  int64_t index = 0;
};

Json Element(DataType type, uint64_t code) {
  return {{"value", ElementToString(type, &code, 0)},
          {"bits", absl::StrFormat("0x%0*x", (FormatOf(type).bits + 3) / 4, code)}};
}

Json ToJson(const Pair& pair, const Rule& rule) {
  Json json;
  for (const auto& [part, value] : rule.Describe(pair)) json[part] = value;
  return json;
}

// Keeps the observations that have refuted a rule, and tries those first on the next. So most
// rules fall after a few tries, however many observations there are.
class Judge {
 public:
  Judge(const Pair& pair, std::vector<Observation> all) : pair_(pair), all_(std::move(all)) {}

  bool Fits(const Rule& rule) {
    if (std::ranges::any_of(telling_, Refutes(rule))) return false;
    const auto refuting = std::ranges::find_if(all_, Refutes(rule));
    if (refuting != all_.end()) telling_.push_back(*refuting);
    return refuting == all_.end();
  }

  // After Fits has refuted them all. Of equals it takes the first.
  const Rule& Nearest(const std::vector<Rule>& rules) const {
    constexpr size_t kSample = 1024;
    std::vector<Observation> sample = telling_;
    for (size_t i = 0; i < all_.size(); i += all_.size() / kSample + 1) sample.push_back(all_[i]);
    const Rule* nearest = &rules.front();
    int64_t fewest = INT64_MAX;
    for (const Rule& rule : rules) {
      const auto refutes = Refutes(rule);
      int64_t misses = 0;
      for (size_t i = 0; i < sample.size() && misses < fewest; ++i)
        misses += refutes(sample[i]) ? 1 : 0;
      if (misses >= fewest) continue;
      fewest = misses;
      nearest = &rule;
    }
    return *nearest;
  }

  std::vector<Observation> Misses(const Rule& rule) const {
    std::vector<Observation> misses;
    std::ranges::copy_if(all_, std::back_inserter(misses), Refutes(rule));
    return misses;
  }

 private:
  std::function<bool(const Observation&)> Refutes(const Rule& rule) const {
    return [this, rule](const Observation& seen) {
      return !Explains(pair_, rule, seen.input, seen.output);
    };
  }

  Pair pair_;
  std::vector<Observation> all_;
  std::vector<Observation> telling_;
};

// Rules that give the same outputs for every vector, and so for every input.
using Family = std::vector<Rule>;

// Splits the rules into families, and returns the vectors that each split any.
Codes Separate(const Pair& pair, std::vector<Family>& families) {
  Codes separating;
  for (const uint64_t input : VectorsFor(pair)) {
    std::vector<Family> finer;
    for (Family& family : families) {
      const auto output_of = [&](const Rule& rule) { return Apply(pair, rule, input); };
      const uint64_t first = output_of(family.front());
      if (std::ranges::all_of(family, [&](const Rule& rule) { return output_of(rule) == first; })) {
        finer.push_back(std::move(family));
        continue;
      }
      std::map<uint64_t, Family> by_output;
      for (const Rule& rule : family) by_output[output_of(rule)].push_back(rule);
      for (auto& [output, alike] : by_output) finer.push_back(std::move(alike));
    }
    if (finer.size() > families.size()) separating.push_back(input);
    families = std::move(finer);
  }
  return separating;
}

void ReportMatches(const Pair& pair, Family fitting, Json& report) {
  std::vector<Family> families = {std::move(fitting)};
  for (const uint64_t input : Separate(pair, families)) {
    report["separating_inputs"].push_back(Element(pair.from, input));
  }
  std::ranges::stable_sort(families, {}, [](const Family& family) { return family[0].faults(); });
  for (size_t number = 0; number < families.size(); ++number) {
    // A fault that changes nothing for the pair is no part of the answer.
    for (const Rule& rule : families[number]) {
      if (rule.faults() > families[number][0].faults()) break;
      report["matches"].emplace_back(ToJson(pair, rule))["group"] = number;
    }
  }
}

void ReportNearest(const Pair& pair, const Judge& judge, const Rule& nearest, Json& report) {
  constexpr size_t kShown = 8;
  const std::vector<Observation> misses = judge.Misses(nearest);
  report["nearest"] = ToJson(pair, nearest);
  report["miss_count"] = misses.size();
  for (const Observation& miss : std::span(misses).first(std::min(kShown, misses.size()))) {
    report["misses"].push_back({{"index", miss.index},
                                {"input", Element(pair.from, miss.input)},
                                {"output", Element(pair.to, miss.output)},
                                {"expected", Element(pair.to, Apply(pair, nearest, miss.input))}});
  }
  report["only_neighbours"] = std::ranges::all_of(misses, [&](const Observation& miss) {
    return std::ranges::any_of(std::array{Rounding::kFloor, Rounding::kCeil, Rounding::kHalfEven},
                               [&](Rounding rounding) {
                                 Rule directed = nearest;
                                 directed.rounding = rounding;
                                 return Explains(pair, directed, miss.input, miss.output);
                               });
  });
}

}  // namespace

absl::StatusOr<Json> Identify(const engine::Tensor& inputs, const engine::Tensor& outputs) {
  const Pair pair{inputs.type, outputs.type};
  const Codes given = CodesOf(inputs);
  const Codes got = CodesOf(outputs);
  if (given.size() != got.size() || given.empty()) {
    return Invalid("there are ", given.size(), " inputs and ", got.size(),
                   " outputs, but there must be some, and as many of each");
  }
  std::vector<Observation> observations(given.size());
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    observations[i] = {given[i], Canonical(pair.to, got[i]), i};
  }
  const cpu::internal::DefaultFloatEnvironment environment;
  Judge judge(pair, std::move(observations));
  const std::vector<Rule> rules = RulesFor(pair);
  Family fitting;
  std::ranges::copy_if(rules, std::back_inserter(fitting),
                       [&](const Rule& rule) { return judge.Fits(rule); });
  Json report = {{"from", Name(pair.from)},
                 {"to", Name(pair.to)},
                 {"count", given.size()},
                 {"matches", Json::array()},
                 {"separating_inputs", Json::array()}};
  if (fitting.empty()) {
    ReportNearest(pair, judge, judge.Nearest(rules), report);
  } else {
    ReportMatches(pair, std::move(fitting), report);
  }
  report["text"] = ReportText(report);
  return report;
}

}  // namespace narrowcast::reference
