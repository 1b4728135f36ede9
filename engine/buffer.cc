#include "narrowcast/engine/buffer.h"

#include <sys/mman.h>

#include <cstring>
#include <string_view>
#include <utility>

#include "narrowcast/kernels/packing.h"

namespace narrowcast::engine {
namespace {

std::string_view ViewOf(const void* data, int64_t size) {
  return {static_cast<const char*>(data), static_cast<size_t>(size)};
}

}  // namespace

Buffer AllocateOnHugePages(int64_t size) {
  constexpr int64_t kHugePageBytes = int64_t{2} << 20;
  Buffer buffer = Allocate(size);
  if (size >= 16 * kHugePageBytes) {
    uint8_t* const start =
        buffer.get() + -reinterpret_cast<uintptr_t>(buffer.get()) % kHugePageBytes;
    madvise(start, size - kHugePageBytes, MADV_HUGEPAGE);
  }
  return buffer;
}

absl::Cord ToCord(Buffer buffer, int64_t size) {
  const std::string_view view = ViewOf(buffer.get(), size);
  return absl::MakeCordFromExternal(view, [owned = std::move(buffer)] {});
}

absl::Cord Borrow(const void* data, int64_t size) {
  return absl::MakeCordFromExternal(ViewOf(data, size), [] {});
}

absl::Cord CopyToCord(const void* data, int64_t size) { return absl::Cord(ViewOf(data, size)); }

Tensor FlatTensor(DataType type, const void* data, int64_t count) {
  return {type, {count}, CopyToCord(data, ByteSize(type, count))};
}

absl::Cord PackCodes(DataType type, std::span<const uint64_t> codes) {
  using internal::kQuad;
  const int64_t count = std::ssize(codes);
  Buffer packed = Allocate(ByteSize(type, count));
  for (int64_t first = 0; first < count; first += kQuad) {
    internal::StoreQuad(packed.get(), FormatOf(type).bits, first,
                        static_cast<int>(std::min<int64_t>(kQuad, count - first)),
                        [&](int64_t i) { return codes[i]; });
  }
  return ToCord(std::move(packed), ByteSize(type, count));
}

void CopyFromCord(const absl::Cord& cord, void* to) {
  auto* next = static_cast<char*>(to);
  for (const std::string_view chunk : cord.Chunks()) {
    std::memcpy(next, chunk.data(), chunk.size());
    next += chunk.size();
  }
}

}  // namespace narrowcast::engine
