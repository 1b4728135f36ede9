// Whole .safetensors files, with what that format cannot say in their "narrowcast" metadata: which
// tensors are packed, and which are quantized. docs/cli.md describes it.
#pragma once

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

// `bytes` is flat.
absl::StatusOr<TensorFile> DecodeSafetensors(const absl::Cord& bytes);
absl::StatusOr<absl::Cord> EncodeSafetensors(const TensorFile& file);

}  // namespace narrowcast::files
