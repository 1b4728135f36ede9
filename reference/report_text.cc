#include "narrowcast/reference/report_text.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace narrowcast::reference {
namespace {

using files::Json;
using files::StringOf;

// The rules are equivalent, so each part is given with all the values that it has among them.
std::string RulesText(const std::vector<Json>& rules) {
  std::vector<std::string> parts;
  for (const std::string_view part :
       {"rounding", "overflow", "subnormals", "nan", "tininess", "via"}) {
    std::vector<std::string> values;
    for (const Json& rule : rules) {
      const std::string value = StringOf(rule[part]);
      if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
    if (values.size() == 1 && (values[0] == "none" || values[0] == "as-rounded")) continue;
    const bool all = (part == "subnormals" && values.size() == 4) || values.size() > 10;
    parts.push_back(absl::StrCat(part, " ", all ? "any" : absl::StrJoin(values, " or ")));
  }
  return absl::StrCat("  ", absl::StrJoin(parts, "; "), "\n");
}

std::string ElementText(const Json& element) {
  return absl::StrCat(StringOf(element["value"]), " (", StringOf(element["bits"]), ")");
}

std::string MatchesText(const Json& report) {
  constexpr size_t kShown = 12;
  std::vector<std::vector<Json>> groups;
  for (const Json& match : report["matches"]) {
    groups.resize(match["group"].get<size_t>() + 1);
    groups.back().push_back(match);
  }
  if (groups.size() == 1) return "one rule explains them.\n" + RulesText(groups[0]);
  std::string text = absl::StrCat(groups.size(), " different rules explain them.\n");
  for (size_t i = 0; i < std::min(groups.size(), kShown); ++i) text += RulesText(groups[i]);
  if (groups.size() > kShown) absl::StrAppend(&text, "  and ", groups.size() - kShown, " more\n");
  text += "These inputs would tell them apart:\n";
  for (const Json& input : report["separating_inputs"]) {
    absl::StrAppend(&text, "  ", ElementText(input), "\n");
  }
  return text;
}

std::string NearestText(const Json& report) {
  std::string text =
      absl::StrCat("no rule explains them. The nearest misses ", report["miss_count"].dump(), ":\n",
                   RulesText({report["nearest"]}), "Its first misses:\n");
  for (const Json& miss : report["misses"]) {
    absl::StrAppend(&text, "  at ", miss["index"].dump(), ", ", ElementText(miss["input"]),
                    " gave ", ElementText(miss["output"]), ", not ", ElementText(miss["expected"]),
                    "\n");
  }
  if (report["only_neighbours"] == true) {
    text += "Each of its misses is the input's other neighbour, as with stochastic rounding.\n";
  }
  return text;
}

}  // namespace

std::string ReportText(const Json& report) {
  return absl::StrCat(report["count"].dump(), " conversions of ", StringOf(report["from"]), " to ",
                      StringOf(report["to"]), ": ",
                      report["matches"].empty() ? NearestText(report) : MatchesText(report));
}

}  // namespace narrowcast::reference
