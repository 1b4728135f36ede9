// The lower-case names that people type and read: "bfloat16", "half-even", "saturate".
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast {

std::string_view Name(DataType type);
std::string_view Name(Rounding rounding);
std::string_view Name(Overflow overflow);
std::string_view Name(Subnormals subnormals);
std::string_view Name(ScaleRule rule);

// Case, and the choice between '-' and '_', do not matter, and familiar short names such as "bf16"
// and "rne" work too. An error lists the valid names.
absl::StatusOr<DataType> ParseDataType(std::string_view name);
absl::StatusOr<Rounding> ParseRounding(std::string_view name);
absl::StatusOr<Overflow> ParseOverflow(std::string_view name);
absl::StatusOr<Subnormals> ParseSubnormals(std::string_view name);
absl::StatusOr<ScaleRule> ParseScaleRule(std::string_view name);

// Element `index` of a packed tensor, as the shortest decimal text that identifies it.
std::string ElementToString(DataType type, const void* data, int64_t index);

namespace internal {

// The names of an enum's values, which it numbers from 1.
struct Vocabulary {
  using Alias = std::pair<std::string_view, std::string_view>;

  std::string_view NameOf(int number) const;
  absl::StatusOr<int> NumberOf(std::string_view name) const;

  std::string_view noun;  // What an error calls such a value.
  std::span<const std::string_view> names;
  std::span<const Alias> aliases;  // Other names that people know, each before its meaning.
};

const Vocabulary& TypeVocabulary();

// A member of Modes, for the code that treats them all alike. `key` is its name, and so that of its
// field in the schema, of its flag and of its keyword in Python.
struct ModeOption {
  std::string_view key;
  Vocabulary values;
  int (*get)(const Modes&);
  void (*set)(Modes&, int);
};

std::span<const ModeOption> ModeOptions();

}  // namespace internal
}  // namespace narrowcast
