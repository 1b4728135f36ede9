// The tensors of one file, whatever its format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "narrowcast/engine/request.h"
#include "narrowcast/files/file.h"

namespace narrowcast::files {

// An integer in a text file that the tensor's float64 cannot hold. The tensor has 1 in its place.
struct ExactInteger {
  int64_t index = 0;
  DataType type{};  // int64 or uint64.
  uint64_t code = 0;
};

struct NamedTensor {
  std::string name = "tensor";
  DataType type{};           // Unset if `foreign_type` is.
  std::string foreign_type;  // A safetensors type that can only be copied.
  Shape shape;               // Empty for a scalar.
  absl::Cord data;           // Packed, little-endian and row-major.
  std::vector<ExactInteger> exact_integers;
  std::optional<engine::Scaling> scaling;  // If it is quantized.
  DataType source_type{};                  // What it was quantized from.

  int64_t elements() const { return ElementCount(shape).value_or(0); }
};

enum class FileFormat : uint8_t { kNpy, kSafetensors, kNpz, kRaw, kHex, kJson, kText, kCsv, kTsv };

// Its numbers have no type until they are read as one.
constexpr bool IsDecimalText(FileFormat format) { return format >= FileFormat::kJson; }
constexpr bool IsTable(FileFormat format) { return format >= FileFormat::kText; }
constexpr bool HoldsSeveral(FileFormat format) {
  return format == FileFormat::kSafetensors || format == FileFormat::kNpz;
}

struct TensorFile {
  FileFormat format{};
  std::vector<NamedTensor> tensors;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> notes;  // What the user should know of how it was read.
};

struct TextOptions {
  char decimal_mark = 0;  // '.' or ',', or 0 to find out.
  std::optional<int64_t> skip_lines;
  // Rows at the end. If it is set, no other is taken for totals.
  std::optional<int64_t> skip_footer;
  std::string columns;  // Headings, numbers from 1 and ranges, with commas between. Empty for all.
  DataType patterns_of{};  // If it is set, a word such as 0x3c00 is the bits of one of this type.
  // For numbers that are to be rounded to a narrower float, so that only that rounding counts.
  bool to_odd = false;
  SpellOption spell = AsMember;  // For the members of ReadOptions too.
};

struct ReadOptions {
  std::optional<FileFormat> format;  // Otherwise by the content, and then by the name.
  DataType type{};                   // For a file that does not state one.
  std::optional<Shape> shape;
  TextOptions text;
  std::vector<std::string> members;  // If a .npz file has any of these, it reads no others.
};

// To the options' shape, if they have one. One of its entries may be -1.
absl::Status Reshape(const ReadOptions& options, NamedTensor& tensor);

absl::StatusOr<FileFormat> ParseFileFormat(std::string_view name);
std::optional<FileFormat> FormatOfPath(const std::string& path);

// `bytes` is flat. `path` is only a hint of the format.
absl::StatusOr<TensorFile> Decode(const absl::Cord& bytes, const std::string& path,
                                  const ReadOptions& options);
// Only safetensors holds scales.
absl::StatusOr<absl::Cord> Encode(const TensorFile& file);

}  // namespace narrowcast::files
