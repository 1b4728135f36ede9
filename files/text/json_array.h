// A tensor as JSON arrays inside arrays. NaN, Infinity and -Infinity are as Python writes them.
#pragma once

#include <string_view>

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

// Whether it is valid JSON, and an array.
bool IsJsonArray(std::string_view bytes);

// Its numbers are read as those of text are.
absl::StatusOr<NamedTensor> DecodeJsonArray(std::string_view bytes, const TextOptions& options);
absl::StatusOr<absl::Cord> EncodeJsonArray(const NamedTensor& tensor);

}  // namespace narrowcast::files
