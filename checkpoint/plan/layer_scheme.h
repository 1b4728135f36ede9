// The schemes that a checkpoint's layers can have, and which of them the user has asked for.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/checkpoint/architectures/architecture_table.h"
#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/checkpoint/plan/options.h"

namespace narrowcast::checkpoint {

struct LayerScheme : Scheme {
  static absl::StatusOr<LayerScheme> Find(std::string_view name, bool weights_only);
  // fp8-channel for weights only, which loaders take wherever they take any.
  static LayerScheme PlainFp8();

  // The name, and whether it has activations if that is not as usual.
  std::string Label() const;
  // The label without the size of its groups. A loader treats the schemes of a family alike.
  std::string Family() const;
  int bits() const { return FormatOf(dtype).bits; }
  // Nothing if loaders take a matrix of this shape in it.
  std::optional<Skip> WhyUnfit(const Shape& shape) const;
  // For a matrix that does not fit: a scheme as narrow, with blocks of another shape.
  std::optional<LayerScheme> Fallback() const;

  const Layout* layout = nullptr;
  bool activations = false;  // The loader is to quantize those too, at run time.
  bool search = false;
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
