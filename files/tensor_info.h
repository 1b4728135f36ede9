// A named tensor, apart from where its bytes are.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast::files {

struct TensorInfo {
  static TensorInfo Of(std::string name, DataType type, Shape shape) {
    const int64_t bytes = ByteSize(type, ElementCount(shape).value_or(0));
    return {std::move(name), type, std::move(shape), bytes};
  }

  std::string name;
  DataType type{};  // Unset if `foreign_type` is.
  Shape shape;
  int64_t bytes = 0;
  std::string foreign_type;  // A file's own name for a type that can only be copied.
};

}  // namespace narrowcast::files
