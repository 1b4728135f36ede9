// Numbers as text or CSV. Where a file can be read in two ways, it is refused and not guessed at.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/files/tensor_file.h"
#include "narrowcast/files/text/lines.h"

namespace narrowcast::files {

// The type is int64 or uint64 if one of them holds every number, and otherwise float64. One row or
// one column gives one dimension. Lines that were taken for a title or header are put in `notes`.
absl::StatusOr<NamedTensor> DecodeText(std::string_view bytes, const TextOptions& options,
                                       std::vector<std::string>& notes);

// For numbers that were typed as arguments.
absl::StatusOr<NamedTensor> DecodeValues(const std::vector<std::string>& values,
                                         const TextOptions& options);

// A line for each row, or for each element of a vector.
absl::Cord EncodeText(const NamedTensor& tensor, char delimiter);

}  // namespace narrowcast::files
