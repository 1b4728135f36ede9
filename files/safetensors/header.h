// The header of a .safetensors file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/tensor_info.h"

namespace narrowcast::files {

struct SafetensorsEntry : TensorInfo {
  int64_t offset = 0;  // From the start of the file.
};

// Whether the format has a name for the type. An entry's must have one, unless it is foreign.
bool HasSpelling(DataType type);

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  // In the order of their data.
  std::map<std::string, std::string> metadata;
};

// The entries are checked to cover the rest of the file exactly.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const File& file);
// The same, where `start` is the first bytes of a file, up to the end of its header at least.
absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(std::string_view start, int64_t file_size);

// Orders the entries so that each is aligned, gives them their offsets, and returns what precedes
// them.
absl::StatusOr<std::string> LayOutSafetensors(SafetensorsHeader& header);

}  // namespace narrowcast::files
