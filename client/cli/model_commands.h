// The commands that run a model. They are programs of the Python package.
#pragma once

#include <array>
#include <string_view>

#include "absl/status/status.h"

namespace narrowcast::cli {

struct ModelCommand {
  std::string_view name;
  std::string_view summary;
};

inline constexpr std::array<ModelCommand, 2> kModelCommands = {
    {{"compress", "Quantize a language model, keeping it as close to the original as can be"},
     {"evaluate", "Measure how far one language model's predictions are from another's"}}};

// If the first argument names one of them, its program takes the place of this process. It returns
// OK if it names none.
absl::Status HandOverModelCommand(int argc, char** argv);

}  // namespace narrowcast::cli
