// The header of a .safetensors file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::files {

struct SafetensorsEntry {
  std::string name;
  std::string dtype;  // As the file spells it: "BF16".
  Shape shape;
  int64_t bytes = 0;
  int64_t offset = 0;  // From the start of the file.

  // Unset if the type is not one of ours.
  DataType type() const;
};

// `type` must be one that safetensors has: any but the integers under 8 bits.
// Whether the format has a name for the type.
bool HasSpelling(DataType type);
SafetensorsEntry MakeEntry(std::string name, DataType type, Shape shape);

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  // In the order of their data.
  std::map<std::string, std::string> metadata;
};

inline constexpr int64_t kSafetensorsLengthBytes = 8;

// The size of the length and the header together, from the file's first bytes.
absl::StatusOr<int64_t> SafetensorsHeaderSize(std::string_view start, int64_t file_size);

// `start` holds at least that much. The entries are checked to cover the rest of the file exactly.
absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(std::string_view start, int64_t file_size);

// Orders the entries so that each is aligned, gives them their offsets, and returns what precedes
// them.
absl::StatusOr<std::string> LayOutSafetensors(SafetensorsHeader& header);

}  // namespace narrowcast::files
