// The reader and the writer of each format. tensor_file.cc chooses among them.
#pragma once

#include <string_view>

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kZipMagic = "PK\3\4";

// `bytes` is flat. The options' type says what opaque bytes are.
absl::StatusOr<NamedTensor> DecodeNpy(const absl::Cord& bytes, const ReadOptions& options);
absl::Cord EncodeNpy(const NamedTensor& tensor);
bool NumpyKnows(DataType type);

// Another kind of archive is refused by name, if it has one.
absl::StatusOr<TensorFile> DecodeNpz(std::string_view bytes, const ReadOptions& options);
// It is not compressed, as with numpy.savez.
absl::StatusOr<absl::Cord> EncodeNpz(const TensorFile& file);

// `bytes` is flat.
absl::StatusOr<TensorFile> DecodeSafetensors(const absl::Cord& bytes);
absl::StatusOr<absl::Cord> EncodeSafetensors(const TensorFile& file);

// Words may have "0x" before them, underscores inside and commas between. There may be comments,
// and addresses that skip nothing.
absl::StatusOr<NamedTensor> DecodeHex(std::string_view bytes, const ReadOptions& options);
// One such word.
absl::StatusOr<uint64_t> ParseBitPattern(std::string_view word, DataType type);
// A line for each element.
absl::Cord EncodeHex(const NamedTensor& tensor);

// Whether it is valid JSON, and an array.
bool IsJsonArray(std::string_view bytes);
// Its numbers are read as those of text are.
absl::StatusOr<NamedTensor> DecodeJsonArray(std::string_view bytes, const TextOptions& options);
absl::StatusOr<absl::Cord> EncodeJsonArray(const NamedTensor& tensor);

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
