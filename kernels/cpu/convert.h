// Casts on the CPU. Thread-safe; each call runs on the calling thread.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "narrowcast/kernels/cast.h"

namespace narrowcast::cpu {

// Converts `count` elements. The buffers hold ByteSize(type, count) bytes, may have any alignment,
// and must not overlap. Under Overflow::kError, OUT_OF_RANGE names the first element at fault.
absl::StatusOr<Counts> Convert(const Cast& cast, const void* input, void* output, int64_t count);

}  // namespace narrowcast::cpu
