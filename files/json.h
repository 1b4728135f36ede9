// JSON from files that cannot be trusted.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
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

// These two edit the text of an object that ParseJsonObject takes, at the places that the parser
// reports. The rest keeps its bytes: to write it anew would lose Python's Infinity, and the digits
// of long integers.
//
// Sets a member, or removes it if `value` is null.
std::string WithMember(std::string_view text, std::string_view key, const Json& value);
// Gives `value` to each string member, at any depth, that is chosen. It must hold no quote.
using MemberFilter = absl::FunctionRef<bool(std::string_view key, std::string_view value)>;
std::string WithStrings(std::string text, MemberFilter chosen, std::string_view value);

}  // namespace narrowcast::files
