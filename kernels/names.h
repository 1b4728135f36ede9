// The lower-case names that people type and read: "bfloat16", "half-even", "saturate".
#pragma once

#include <string>
#include <string_view>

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

}  // namespace narrowcast
