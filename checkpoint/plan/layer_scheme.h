// The schemes that a checkpoint's layers can have, and which of them the user has asked for.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/checkpoint/architectures/loaders.h"
#include "narrowcast/checkpoint/layouts/layout.h"

namespace narrowcast::checkpoint {

struct LayerScheme : Scheme {
  static absl::StatusOr<LayerScheme> Find(std::string_view name, bool weights_only);

  // With " (weights only)" if it would usually have activations.
  std::string Label() const;
  // The label without the size of its groups. A loader treats the schemes of a family alike.
  std::string Family() const;
  int bits() const { return FormatOf(dtype).bits; }
  // Whether the layer is left with no tensor named `weight`.
  bool packed() const;
  // Empty if loaders take a matrix of this shape in it.
  std::string WhyUnfit(const Shape& shape) const;
  // For a matrix that does not fit: a scheme as narrow, with blocks of another shape.
  std::optional<LayerScheme> Fallback() const;

  const Layout* layout = nullptr;
  bool activations = false;  // The loader is to quantize those too, at run time.
  bool search = false;
};

// As the user gives them. A pattern is as in files::NamePatterns.
struct QuantizeOptions {
  std::vector<std::string> schemes;  // NAME, or PATTERN=NAME. The last pattern that matches counts.
  std::string rule;
  bool weights_only = false;
  std::vector<std::string> ignore;
  std::vector<std::string> include;
  bool search = false;
  std::filesystem::path calibration;  // Implies `search`.
  // The output must be right in each of these. If there are none, it must be right in one loader
  // and wrong in none.
  std::vector<std::string> loaders;
  bool untested = false;  // Whether a loader that the sweep has not tried counts as right.
};

struct SchemeChoice {
  std::string pattern;  // Empty for the layers that no pattern matches.
  LayerScheme scheme;
};

// The loaders that the options name, or else all of them.
absl::StatusOr<std::set<Loader>> ParseLoaders(const QuantizeOptions& options);

// In the order in which to try them. It also checks the rest of the options.
absl::StatusOr<std::vector<SchemeChoice>> ParseSchemes(const QuantizeOptions& options);

}  // namespace narrowcast::checkpoint
