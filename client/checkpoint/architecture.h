// Answers what the table of architectures says of one model. Not thread-safe.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/client/checkpoint/architecture_table.h"
#include "narrowcast/client/files/json.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {

class Architecture {
 public:
  explicit Architecture(const files::Json& config);

  const std::string& model_type() const { return model_type_; }
  // Whether the table has a row for the model's own type.
  bool known() const { return known_; }
  const StackedExperts* stacked() const { return stacked_; }  // May be null.

  // Null unless the layer is of a kind that is left alone.
  const PlainLayers* FindPlain(std::string_view layer) const;
  bool HasLinearName(std::string_view layer) const;
  // The name of the matrix that vLLM makes of this layer and others, or else its own.
  std::string FusedName(std::string_view layer) const;
  // The layer's own name, and each that a loader may know it by.
  std::vector<std::string> Names(const std::string& layer) const;
  std::vector<const LoaderLimit*> Limits(std::string_view layer, std::string_view scheme) const;

 private:
  const RE2& Compiled(std::string_view pattern) const;
  bool Matches(std::string_view text, std::string_view pattern) const {
    return RE2::FullMatch(text, Compiled(pattern));
  }

  std::string model_type_;
  bool known_ = false;
  const StackedExperts* stacked_ = nullptr;
  std::vector<const ArchitectureRow*> rows_;
  mutable std::map<const char*, RE2> compiled_;  // The table's patterns never move.
};

}  // namespace narrowcast::checkpoint
