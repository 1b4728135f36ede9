#include "narrowcast/client/checkpoint/architecture.h"

#include "absl/strings/str_cat.h"

namespace narrowcast::checkpoint {
namespace {

// 0 for a name with no dot.
size_t LastPartStart(std::string_view name) { return name.rfind('.') + 1; }

}  // namespace

Architecture::Architecture(const files::Json& config)
    : model_type_(files::StringOf(files::At(config, "model_type"))), rows_{&CommonRow()} {
  const std::string text_type =
      files::StringOf(files::At(files::At(config, "text_config"), "model_type"));
  for (const ArchitectureRow& row : ArchitectureRows()) {
    const bool own = Matches(model_type_, row.model_types);
    if (!own && !Matches(text_type, row.model_types)) continue;
    known_ = known_ || own;
    rows_.push_back(&row);
    if (row.stacked != nullptr) stacked_ = row.stacked;
  }
}

const RE2& Architecture::Compiled(std::string_view pattern) const {
  return compiled_.try_emplace(pattern.data(), pattern).first->second;
}

const PlainLayers* Architecture::FindPlain(std::string_view layer) const {
  for (const ArchitectureRow* row : rows_) {
    for (const PlainLayers& plain : row->plain) {
      if (Matches(layer, plain.layers)) return &plain;
    }
  }
  return nullptr;
}

bool Architecture::HasLinearName(std::string_view layer) const {
  return Matches(layer.substr(LastPartStart(layer)), kLinearNames);
}

std::string Architecture::FusedName(std::string_view layer) const {
  const size_t last = LastPartStart(layer);
  for (const ArchitectureRow* row : rows_) {
    for (const Fusion& fusion : row->fusions) {
      if (Matches(layer.substr(last), fusion.members)) {
        return absl::StrCat(layer.substr(0, last), fusion.name);
      }
    }
  }
  return std::string(layer);
}

std::vector<std::string> Architecture::Names(const std::string& layer) const {
  std::vector<std::string> names;
  for (const std::string& name : {layer, FusedName(layer)}) {
    names.push_back(name);
    for (const ArchitectureRow* row : rows_) {
      for (const Rename& rename : row->renames) {
        if (!Matches(name, rename.layers)) continue;
        RE2::Replace(&names.emplace_back(name), Compiled(rename.layers), rename.rewrite);
      }
    }
  }
  return names;
}

std::vector<const LoaderLimit*> Architecture::Limits(std::string_view layer,
                                                     std::string_view scheme) const {
  std::vector<const LoaderLimit*> limits;
  for (const ArchitectureRow* row : rows_) {
    for (const LoaderLimit& limit : row->limits) {
      if (Matches(scheme, limit.schemes) && Matches(layer, limit.layers)) limits.push_back(&limit);
    }
  }
  return limits;
}

}  // namespace narrowcast::checkpoint
