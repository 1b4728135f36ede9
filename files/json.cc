#include "narrowcast/files/json.h"

#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

// A first pass, which builds nothing.
class Checker final : public Json::json_sax_t {
 public:
  const std::string& fault() const { return fault_; }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }

  bool start_object(size_t /*size*/) override {
    constexpr size_t kMaxDepth = 64;
    keys_.emplace_back();
    return keys_.size() <= kMaxDepth || Fail("is nested absurdly deep");
  }
  bool key(string_t& name) override {
    return keys_.back().insert(name).second || Fail("has the key " + Quoted(name) + " twice");
  }
  bool end_object() override {
    keys_.pop_back();
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return Fail(absl::StrCat("is not valid JSON, at byte ", position));
  }

 private:
  bool Fail(std::string fault) {
    fault_ = std::move(fault);
    return false;
  }

  std::vector<std::set<std::string>> keys_;
  std::string fault_;
};

// Keeps every byte in its place.
std::string WithoutNonFinite(std::string_view original) {
  std::string text(original);
  bool quoted = false;
  for (size_t i = 0; i < text.size(); i += quoted && text[i] == '\\' ? 2 : 1) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted) continue;
    for (const std::string_view word : {"NaN", "-Infinity", "Infinity"}) {
      if (!original.substr(i).starts_with(word)) continue;
      text.replace(i, word.size(), std::string(word.size() - 2, ' ') + "{}");
    }
  }
  return text;
}

// Adds where each string ends that `chosen` picks. It has the parser's limit on depth.
void FindStrings(const Json& json, MemberFilter chosen, std::set<size_t>& ends) {
  if (!json.is_structured()) return;
  for (const auto& [key, value] : json.items()) {
    if (value.is_string() && chosen(key, StringOf(value))) ends.insert(value.end_pos());
    FindStrings(value, chosen, ends);
  }
}

}  // namespace

absl::StatusOr<Json> ParseJsonObject(std::string_view text, std::string_view what) {
  const std::string finite = WithoutNonFinite(text);
  // The parser would take it for the end, and pass over whatever follows.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    return Invalid(what, " is not valid JSON, at byte ", nul + 1);
  }
  Checker checker;
  if (!Json::sax_parse(finite, &checker)) return Invalid(what, " ", checker.fault());
  Json json = Json::parse(finite, nullptr, false);
  if (!json.is_object()) return Invalid(what, " is not a JSON object");
  return json;
}

const Json& At(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string StringOf(const Json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

std::optional<Shape> IntegersOf(const Json& value) {
  if (!value.is_array()) return std::nullopt;
  Shape integers;
  for (const Json& entry : value) {
    const bool huge = entry.is_number_unsigned() && entry.get<uint64_t>() > INT64_MAX;
    if (!entry.is_number_integer() || huge) return std::nullopt;
    integers.push_back(entry.get<int64_t>());
  }
  return integers;
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string WithStrings(std::string text, MemberFilter chosen, std::string_view value) {
  std::set<size_t> ends;
  FindStrings(*ParseJsonObject(text, ""), chosen, ends);
  for (auto end = ends.rbegin(); end != ends.rend(); ++end) {
    const size_t start = text.rfind('"', *end - 2);
    text.replace(start, *end - start, Dump(value));
  }
  return text;
}

std::string WithMember(std::string_view text, std::string_view key, const Json& value) {
  const Json object = *ParseJsonObject(text, "");
  std::map<size_t, bool> ends;  // Of each member, and whether it stays.
  for (const auto& [name, member] : object.items()) ends[member.end_pos()] = name != key;
  std::vector<std::string> members;
  for (size_t start = 0; const auto& [end, stays] : ends) {
    start = text.find('"', start);
    if (stays) members.emplace_back(text.substr(start, end - start));
    start = end;
  }
  if (!value.is_null()) {
    members.push_back(Dump(key) + ": " + absl::StrReplaceAll(Dump(value, 2), {{"\n", "\n  "}}));
  }
  return absl::StrCat("{\n  ", absl::StrJoin(members, ",\n  "), "\n}\n");
}

}  // namespace narrowcast::files
