#include "narrowcast/files/name_patterns.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

std::string FromGlob(std::string_view glob) {
  const std::string body =
      absl::StrReplaceAll(RE2::QuoteMeta(glob),
                          {{"\\*", ".*"}, {"\\?", "."}, {"\\[", "["}, {"\\]", "]"}, {"\\-", "-"}});
  return absl::StrCat(R"((?:.*\.)?)", body, R"((?:\..*)?)");
}

}  // namespace

absl::StatusOr<NamePatterns> NamePatterns::Parse(const std::vector<std::string>& patterns) {
  NamePatterns parsed;
  for (const std::string& text : patterns) {
    auto expression = std::make_unique<RE2>(
        text.starts_with("re:") ? absl::StrCat("(?:", text.substr(3), ").*") : FromGlob(text),
        RE2::Quiet);
    if (!expression->ok()) {
      return Invalid("the pattern ", Quoted(text), " is not valid: ", Quoted(expression->error()));
    }
    parsed.patterns_.push_back({text, std::move(expression)});
  }
  return parsed;
}

bool NamePatterns::Matches(std::string_view name) {
  bool any = false;
  for (Pattern& pattern : patterns_) {
    if (RE2::FullMatch(name, *pattern.expression) ||
        RE2::FullMatch(absl::StripSuffix(name, ".weight"), *pattern.expression)) {
      any = pattern.used = true;
    }
  }
  return any;
}

std::vector<std::string> NamePatterns::Unused() const {
  std::vector<std::string> unused;
  for (const Pattern& pattern : patterns_) {
    if (!pattern.used) unused.push_back(pattern.text);
  }
  return unused;
}

}  // namespace narrowcast::files
