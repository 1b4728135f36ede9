#include "narrowcast/files/safetensors/header.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "narrowcast/files/json.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

using enum DataType;
using Spelling = std::pair<std::string_view, DataType>;

constexpr int64_t kLengthBytes = 8;
constexpr std::string_view kMetadata = "__metadata__";
constexpr auto kSpellings = std::to_array<Spelling>({{"F64", kFloat64},
                                                     {"F32", kFloat32},
                                                     {"F16", kFloat16},
                                                     {"BF16", kBfloat16},
                                                     {"F8_E4M3", kFloat8E4m3fn},
                                                     {"F8_E5M2", kFloat8E5m2},
                                                     {"F8_E4M3FNUZ", kFloat8E4m3fnuz},
                                                     {"F8_E5M2FNUZ", kFloat8E5m2fnuz},
                                                     {"F8_E8M0", kFloat8E8m0fnu},
                                                     {"F6_E2M3", kFloat6E2m3fn},
                                                     {"F6_E3M2", kFloat6E3m2fn},
                                                     {"F4", kFloat4E2m1fn},
                                                     {"I8", kInt8},
                                                     {"I16", kInt16},
                                                     {"I32", kInt32},
                                                     {"I64", kInt64},
                                                     {"U8", kUint8},
                                                     {"U16", kUint16},
                                                     {"U32", kUint32},
                                                     {"U64", kUint64},
                                                     {"BOOL", kBool}});

absl::StatusOr<SafetensorsEntry> ParseEntry(const std::string& name, const Json& json) {
  const std::optional<Shape> shape = IntegersOf(At(json, "shape"));
  const std::optional<Shape> span = IntegersOf(At(json, "data_offsets"));
  const std::string dtype = StringOf(At(json, "dtype"));
  if (dtype.empty() || !shape || !span || span->size() != 2 || span->front() < 0 ||
      span->back() < span->front()) {
    return Invalid("tensor ", Quoted(name), " has no valid dtype, shape and data_offsets");
  }
  const auto* const known = std::ranges::find(kSpellings, dtype, &Spelling::first);
  const bool foreign = known == kSpellings.end();
  const SafetensorsEntry entry{{name, foreign ? DataType{} : known->second, *shape,
                                span->back() - span->front(), foreign ? dtype : ""},
                               span->front()};
  const absl::StatusOr<int64_t> elements = ElementCount(entry.shape);
  if (!elements.ok()) return Prefixed(elements.status(), "tensor ", Quoted(name), ": ");
  if (!foreign && entry.bytes != ByteSize(entry.type, *elements)) {
    return Invalid("tensor ", Quoted(name), " has ", entry.bytes, " bytes, but shape ",
                   ShapeToString(entry.shape), " of ", dtype, " needs ",
                   ByteSize(entry.type, *elements));
  }
  return entry;
}

absl::Status PlaceEntries(std::vector<SafetensorsEntry>& entries, int64_t start,
                          int64_t file_size) {
  std::ranges::stable_sort(entries, {},
                           [](const auto& entry) { return std::pair(entry.offset, entry.bytes); });
  int64_t end = 0;
  for (SafetensorsEntry& entry : entries) {
    if (entry.offset != end) {
      return Invalid("tensor ", Quoted(entry.name), " starts at ", entry.offset,
                     ", but the one before it ends at ", end);
    }
    end += entry.bytes;
    if (end > file_size - start) {
      return Invalid("it is truncated: tensor ", Quoted(entry.name), " ends at ", end,
                     ", but there are ", file_size - start, " bytes of data");
    }
    entry.offset += start;
  }
  if (start + end == file_size) return absl::OkStatus();
  return Invalid("it has ", file_size - start - end, " bytes after its last tensor");
}

// Of the length and the header together, from the file's first bytes.
absl::StatusOr<int64_t> HeaderSize(std::string_view start, int64_t file_size) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
  if (start.starts_with("version ")) return Invalid("it is a Git LFS pointer; run git lfs pull");
  if (std::ssize(start) < kLengthBytes) return Invalid("it is truncated in its header");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof(length));
  if (length > kMaxHeaderBytes) {
    return Invalid("it is not a .safetensors file: its header claims an absurd ", length, " bytes");
  }
  const int64_t size = kLengthBytes + static_cast<int64_t>(length);
  if (size > file_size) return Invalid("it is truncated in its header");
  return size;
}

}  // namespace

bool HasSpelling(DataType type) {
  return std::ranges::count(kSpellings, type, &Spelling::second) > 0;
}

absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const File& file) {
  const int64_t file_size = file.size();
  ABSL_ASSIGN_OR_RETURN(absl::Cord start, file.ReadAt(0, std::min(file_size, kLengthBytes)));
  ABSL_ASSIGN_OR_RETURN(const int64_t size, HeaderSize(start.Flatten(), file_size));
  ABSL_ASSIGN_OR_RETURN(start, file.ReadAt(0, size));
  return ParseSafetensorsHeader(start.Flatten(), file_size);
}

absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(std::string_view start,
                                                         int64_t file_size) {
  ABSL_ASSIGN_OR_RETURN(const int64_t size, HeaderSize(start, file_size));
  ABSL_ASSIGN_OR_RETURN(const Json json,
                        ParseJsonObject(start.substr(0, size).substr(kLengthBytes), "its header"));
  SafetensorsHeader header;
  for (const auto& [name, value] : json.items()) {
    if (name != kMetadata) {
      ABSL_ASSIGN_OR_RETURN(SafetensorsEntry entry, ParseEntry(name, value));
      header.entries.push_back(std::move(entry));
      continue;
    }
    for (const auto& [key, text] : value.items()) {
      if (!value.is_object() || !text.is_string())
        return Invalid("its metadata is not all strings");
      header.metadata[key] = StringOf(text);
    }
  }
  ABSL_RETURN_IF_ERROR(PlaceEntries(header.entries, size, file_size));
  return header;
}

absl::StatusOr<std::string> LayOutSafetensors(SafetensorsHeader& header) {
  std::ranges::stable_sort(header.entries, std::greater(), [](const SafetensorsEntry& entry) {
    return entry.type == DataType{} ? sizeof(uint64_t) : ByteSize(entry.type, 1);
  });
  Json json = Json::object();
  if (!header.metadata.empty()) json[kMetadata] = header.metadata;
  int64_t end = 0;
  for (SafetensorsEntry& entry : header.entries) {
    if (entry.name == kMetadata) return Invalid("no tensor can be named ", kMetadata);
    if (json.contains(entry.name))
      return Invalid("two tensors would be named ", Quoted(entry.name));
    entry.offset = std::exchange(end, end + entry.bytes);
    const std::string_view dtype =
        IsValid(entry.type) ? std::ranges::find(kSpellings, entry.type, &Spelling::second)->first
                            : entry.foreign_type;
    json[entry.name] = {
        {"dtype", dtype}, {"shape", entry.shape}, {"data_offsets", {entry.offset, end}}};
  }
  std::string text = Dump(json);
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
  for (SafetensorsEntry& entry : header.entries) entry.offset += std::ssize(text);
  return text;
}

}  // namespace narrowcast::files
