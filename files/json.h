// JSON from files that cannot be trusted.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "narrowcast/kernels/block_grid.h"

namespace narrowcast::files {

using Json = nlohmann::json;

// Refuses repeated keys and absurd nesting, and reads the NaN and Infinity that Python writes as
// {}, which no caller takes for a number. `what` names the text in an error.
absl::StatusOr<Json> ParseJsonObject(std::string_view text, std::string_view what);

// Each gives null, or nothing, for a value that is missing or of another type.
const Json& At(const Json& object, std::string_view key);
std::string StringOf(const Json& value);
std::optional<Shape> IntegersOf(const Json& value);

// Bytes that are not UTF-8, as a path's may be, become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

// The text of an object that has been parsed, with a member set, or removed if `value` is null.
// The others keep their order and spelling.
std::string WithMember(std::string_view text, std::string_view key, const Json& value);

}  // namespace narrowcast::files
