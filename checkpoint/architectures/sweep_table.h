// What `./dev sweep` has found out about each architecture, by loading tiny models of it. The sweep
// writes architectures.json, which is compiled in. While it runs, it has NARROWCAST_ARCHITECTURES
// name a file to read in place of that.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/checkpoint/architectures/loaders.h"
#include "narrowcast/files/json.h"

namespace narrowcast::checkpoint {

// The end of a layer's name, in which * stands for a number: "layers.*.mlp.up_proj".
class NameTemplate {
 public:
  explicit NameTemplate(std::string_view text);

  bool Matches(std::string_view layer) const;
  // The layer's name with its end replaced by `other`, whose stars take this one's numbers in turn.
  std::optional<std::string> Rewrite(std::string_view layer, const NameTemplate& other) const;

 private:
  std::vector<std::string> parts_;
};

// What a loader made of one kind of layer, by LayerScheme::Family. A family that is absent is
// right.
using Faults = std::map<std::string, Verdict, std::less<>>;

struct SweptLoader {
  Faults layers;
  std::optional<Faults> experts;  // Unless the tiny model had none that are quantized.
};

// The lists of layers are exceptions to what their names suggest, in transformers.
struct SweptArchitecture {
  std::string text_type;                 // Of the language model that the tiny model had inside.
  std::vector<NameTemplate> linear;      // Linear layers with unusual names.
  std::vector<NameTemplate> not_linear;  // Or else tied, or kept in float32.
  std::vector<NameTemplate> narrow;      // With a row for each head or expert.
  std::vector<NameTemplate> converted;   // Split or joined as they are loaded.
  std::vector<NameTemplate> unpackable;  // The model's initializer needs their `weight`.
  std::vector<std::pair<NameTemplate, NameTemplate>> renamed;
  bool converts = false;  // Whether any weights at all are split or joined, as experts often are.
  std::map<Loader, SweptLoader> loaders;  // Those in which the tiny model ran.
};

class SweepTable {
 public:
  static absl::StatusOr<SweepTable> Load();

  std::optional<SweptArchitecture> Find(std::string_view model_type) const;
  // Such as "vLLM 0.36.0".
  std::string Release(Loader loader) const;

 private:
  explicit SweepTable(files::Json json) : json_(std::move(json)) {}

  files::Json json_;
};

}  // namespace narrowcast::checkpoint
