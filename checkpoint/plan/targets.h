// Names layers for a compressed-tensors config, in a way that survives the loaders' renaming.
//
// Loaders change the start of a name: Gemma 3's "language_model.model.layers.0" is
// "model.language_model.layers.0" in transformers. So a target matches any start, and then the list
// of layers, the layers' numbers and the rest. Where another list has the same name, as a vision
// tower's may, a lookahead tells the two apart by the words that only one of them has.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace narrowcast::checkpoint {

class Targets {
 public:
  // Every name of every layer in the model, quantized or not.
  explicit Targets(const std::set<std::string>& all_names);

  // Python regular expressions, each after "re:", that match these names and none of the others.
  std::vector<std::string> For(const std::set<std::string>& names) const;

 private:
  std::string StartOf(const std::string& prefix, const std::string& list) const;
  std::string ForUnnumbered(const std::string& name) const;

  std::map<std::string, std::set<std::string>> prefixes_;  // By the name of a list.
  const std::set<std::string>& all_names_;
};

}  // namespace narrowcast::checkpoint
