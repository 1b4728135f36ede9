// What the user asks of a quantized checkpoint.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "narrowcast/files/file.h"

namespace narrowcast::checkpoint {

// As the user gives them. A pattern is as in files::NamePatterns.
struct QuantizeOptions {
  bool searches() const { return search || !calibration.empty(); }

  std::vector<std::string> schemes;  // NAME, or PATTERN=NAME. The last pattern that matches counts.
  std::string rule;
  bool weights_only = false;
  std::vector<std::string> ignore;
  std::vector<std::string> include;
  bool search = false;
  std::string calibration;  // The path of a file. It implies `search`.
  // The caller is to round the matrices itself. Any 4-bit one that it leaves gets the search.
  bool compressed = false;
  // Largest magnitudes that the caller has measured, by a weight's name: of the inputs of an NVFP4
  // layer that is to have 4-bit activations, and of the keys and the values for an FP8 cache.
  std::map<std::string, float> largest_inputs;
  std::map<std::string, std::array<float, 2>> largest_cached;
  std::string dtype;  // If it is set, the 16-bit type for what a float32 model keeps unquantized.
  // The output must be right in each of these. If there are none, it must be right in one loader
  // and wrong in none.
  std::vector<std::string> loaders;
  bool untested = false;  // Whether a loader that the sweep has not tried counts as right.
  files::SpellOption spell = files::AsMember;
};

}  // namespace narrowcast::checkpoint
