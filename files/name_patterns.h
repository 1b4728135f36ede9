// Picks tensors by name.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "re2/re2.h"

namespace narrowcast::files {

// A glob matches any run of a name's dotted parts, so "mlp", "layers.0" and "*_proj" all match
// "model.layers.0.mlp.up_proj.weight". After "re:" comes a regular expression, which must match
// from the start of the name, with or without its ".weight".
class NamePatterns {
 public:
  static absl::StatusOr<NamePatterns> Parse(const std::vector<std::string>& patterns);

  bool Matches(std::string_view name);
  // Those that have matched nothing so far.
  std::vector<std::string> Unused() const;

 private:
  struct Pattern {
    std::string text;
    std::unique_ptr<RE2> expression;
    bool used = false;
  };

  std::vector<Pattern> patterns_;
};

}  // namespace narrowcast::files
