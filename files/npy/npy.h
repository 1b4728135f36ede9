// NumPy's .npy format, versions 1 to 3.
//
// NumPy has no name for the types of ml_dtypes, and saves them as opaque bytes, one element to a
// byte or more. They are read and written so here too.
#pragma once

#include <string_view>

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// `bytes` is flat. The options' type says what opaque bytes are.
absl::StatusOr<NamedTensor> DecodeNpy(const absl::Cord& bytes, const ReadOptions& options);
absl::Cord EncodeNpy(const NamedTensor& tensor);

bool NumpyKnows(DataType type);

}  // namespace narrowcast::files
