// Answers what the two tables of architectures say of one model: the one that is written by hand,
// and the one that the sweep writes. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/checkpoint/architectures/architecture_table.h"
#include "narrowcast/checkpoint/architectures/sweep_table.h"
#include "narrowcast/files/json.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {

// How the config's model stacks its experts, if it does. May be null.
const StackedExperts* StackedExpertsOf(const files::Json& config);

class Architecture {
 public:
  Architecture(const files::Json& config, const SweepTable& table);

  // Whether the config names a model at all. No loader opens one that does not.
  bool named() const { return named_; }
  const std::string& model_type() const { return model_type_; }
  // The model's own type or its language model's, if the sweep has no row for it.
  const std::optional<std::string>& unknown_type() const { return unknown_type_; }
  const StackedExperts* stacked() const { return stacked_; }  // May be null.
  // Whether transformers splits or joins any weights as it loads them.
  bool converts() const;
  // Whether loaders are known to take its token embedding quantized.
  bool packs_embedding() const;

  // Nothing, unless the layer is of a kind that is left alone.
  std::optional<Skip> FindPlain(std::string_view layer) const;
  bool IsKnownLinear(std::string_view layer) const;
  // Whether transformers fails to build the model if the layer has no tensor named `weight`.
  bool IsUnpackable(std::string_view layer) const;
  // The name of the matrix that vLLM makes of this layer and others, or else its own.
  std::string FusedName(std::string_view layer) const;
  // The layer's own name, and each that a loader may know it by.
  std::vector<std::string> Names(const std::string& layer) const;

  // What the sweep found for such layers in that family of schemes.
  Verdict SweptVerdict(Loader loader, bool experts, std::string_view family) const;
  // The worst of the limits that are written by hand. Null if none applies.
  const LoaderLimit* FindLimit(Loader loader, std::string_view layer,
                               std::string_view family) const;

 private:
  const RE2& Compiled(std::string_view pattern) const;
  bool Matches(std::string_view text, std::string_view pattern) const {
    return RE2::FullMatch(text, Compiled(pattern));
  }
  bool Lists(std::vector<NameTemplate> SweptArchitecture::* list, std::string_view layer) const;

  bool named_;
  std::string model_type_;
  std::optional<std::string> unknown_type_;
  const StackedExperts* stacked_;
  std::vector<const ArchitectureRow*> rows_;  // The common row is the last.
  std::vector<SweptArchitecture> swept_;
  std::optional<SweptArchitecture> usual_mixture_;
  mutable std::map<std::string_view, RE2> compiled_;
};

}  // namespace narrowcast::checkpoint
