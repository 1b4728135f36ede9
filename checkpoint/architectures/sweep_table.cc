#include "narrowcast/checkpoint/architectures/sweep_table.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {

// The text of architectures.json. The build generates its definition.
std::string_view BuiltInSweepTable();

namespace {

std::vector<NameTemplate> TemplatesOf(const files::Json& list) {
  std::vector<NameTemplate> templates;
  for (const files::Json& text : list) templates.emplace_back(files::StringOf(text));
  return templates;
}

Faults FaultsOf(const files::Json& lists) {
  Faults faults;
  for (const auto& [key, verdict] : {std::pair("untested", Verdict::kUntested),
                                     {"rejects", Verdict::kRejects},
                                     {"wrong", Verdict::kWrong}}) {
    for (const files::Json& family : files::At(lists, key)) {
      faults[files::StringOf(family)] = verdict;
    }
  }
  return faults;
}

}  // namespace

NameTemplate::NameTemplate(std::string_view text) : parts_(absl::StrSplit(text, '.')) {}

bool NameTemplate::Matches(std::string_view layer) const {
  bool more = true;
  return std::all_of(parts_.rbegin(), parts_.rend(), [&](const std::string& wanted) {
    const size_t dot = layer.rfind('.');
    const std::string_view part = layer.substr(dot + 1);
    const bool present = std::exchange(more, dot != std::string_view::npos) && !part.empty();
    layer = layer.substr(0, dot);
    return present &&
           (wanted == "*" ? std::ranges::all_of(part, absl::ascii_isdigit) : part == wanted);
  });
}

std::optional<std::string> NameTemplate::Rewrite(std::string_view layer,
                                                 const NameTemplate& other) const {
  if (!Matches(layer)) return std::nullopt;
  std::vector<std::string_view> parts = absl::StrSplit(layer, '.');
  const size_t start = parts.size() - parts_.size();
  std::vector<std::string_view> numbers;
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i] == "*") numbers.push_back(parts[start + i]);
  }
  parts.resize(start);
  auto number = numbers.begin();
  for (const std::string_view part : other.parts_) {
    parts.push_back(part == "*" && number != numbers.end() ? *number++ : part);
  }
  return absl::StrJoin(parts, ".");
}

absl::StatusOr<SweepTable> SweepTable::Load() {
  std::string text(BuiltInSweepTable());
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here sets the environment.
  if (const char* const path = std::getenv("NARROWCAST_ARCHITECTURES")) {
    ABSL_ASSIGN_OR_RETURN(const absl::Cord other, files::ReadWhole(path));
    text = std::string(other);
  }
  ABSL_ASSIGN_OR_RETURN(files::Json json, files::ParseJsonObject(text, "the architectures' table"));
  return SweepTable(std::move(json));
}

std::optional<SweptArchitecture> SweepTable::Find(std::string_view model_type) const {
  using files::At;
  const files::Json& row = At(At(json_, "architectures"), model_type);
  if (row.is_null()) return std::nullopt;
  SweptArchitecture swept{.text_type = files::StringOf(At(row, "text_type")),
                          .linear = TemplatesOf(At(row, "linear")),
                          .not_linear = TemplatesOf(At(row, "not_linear")),
                          .narrow = TemplatesOf(At(row, "narrow")),
                          .converted = TemplatesOf(At(row, "converted")),
                          .unpackable = TemplatesOf(At(row, "unpackable")),
                          .converts = At(row, "converts") == true};
  for (const auto& [stored, loaded] : At(row, "renamed").items()) {
    swept.renamed.emplace_back(stored, files::StringOf(loaded));
  }
  for (const LoaderName& name : kLoaders) {
    const files::Json& found = At(row, name.key);
    if (found.is_null()) continue;
    SweptLoader& loader = swept.loaders[name.loader] = {FaultsOf(At(found, "layers"))};
    if (found.contains("experts")) loader.experts = FaultsOf(At(found, "experts"));
  }
  return swept;
}

std::string SweepTable::Release(Loader loader) const {
  const files::Json& version = files::At(files::At(json_, "versions"), NameOf(loader).key);
  return absl::StrCat(NameOf(loader).title, " ", files::StringOf(version));
}

}  // namespace narrowcast::checkpoint
