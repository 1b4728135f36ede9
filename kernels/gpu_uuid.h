// Spells a GPU's UUID as nvidia-smi and NVML do. It needs no CUDA.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace narrowcast::internal {

// From the 16 bytes of a cudaUUID_t.
inline std::string GpuUuidText(std::string_view bytes) {
  std::string text = "GPU";
  for (const size_t size : {4, 2, 2, 2, 6}) {
    absl::StrAppend(&text, "-", absl::BytesToHexString(bytes.substr(0, size)));
    bytes.remove_prefix(std::min(size, bytes.size()));
  }
  return text;
}

}  // namespace narrowcast::internal
