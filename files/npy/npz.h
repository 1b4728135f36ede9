// NumPy's .npz format: a zip archive with a .npy file for each tensor.
#pragma once

#include <string_view>

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

inline constexpr std::string_view kZipMagic = "PK\3\4";

// Another kind of archive is refused by name, if it has one.
absl::StatusOr<TensorFile> DecodeNpz(std::string_view bytes, const ReadOptions& options);
// It is not compressed, as with numpy.savez.
absl::StatusOr<absl::Cord> EncodeNpz(const TensorFile& file);

}  // namespace narrowcast::files
