// Memory for tensors, and its ways into and out of a Cord.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "narrowcast/engine/request.h"

namespace narrowcast::engine {

// Memory that is not zeroed, for a tensor that is about to be written.
using Buffer = std::unique_ptr<uint8_t[]>;
inline Buffer Allocate(int64_t size) { return std::make_unique_for_overwrite<uint8_t[]>(size); }
// The same, but asks for huge pages if it is large. Faulting a large output in by small pages takes
// as long as converting it.
Buffer AllocateOnHugePages(int64_t size);

// The Cord takes the buffer over.
absl::Cord ToCord(Buffer buffer, int64_t size);
// The memory must outlive the Cord and its copies.
absl::Cord Borrow(const void* data, int64_t size);
absl::Cord CopyToCord(const void* data, int64_t size);
// A copy of `count` elements, with one dimension.
Tensor FlatTensor(DataType type, const void* data, int64_t count);
// Each code is an element's bits.
absl::Cord PackCodes(DataType type, std::span<const uint64_t> codes);
void CopyFromCord(const absl::Cord& cord, void* to);

}  // namespace narrowcast::engine
