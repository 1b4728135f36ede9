// Bit patterns in hexadecimal, as Verilog's $readmemh and $writememh have them.
#pragma once

#include <string_view>

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

// Words may have "0x" before them, underscores inside and commas between. There may be comments,
// and addresses that skip nothing.
absl::StatusOr<NamedTensor> DecodeHex(std::string_view bytes, const ReadOptions& options);

// One such word.
absl::StatusOr<uint64_t> ParseBitPattern(std::string_view word, DataType type);

// A line for each element.
absl::Cord EncodeHex(const NamedTensor& tensor);

}  // namespace narrowcast::files
