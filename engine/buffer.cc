#include "narrowcast/engine/buffer.h"

#include <sys/mman.h>

#include <cstring>
#include <string_view>
#include <utility>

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

void CopyFromCord(const absl::Cord& cord, void* to) {
  auto* next = static_cast<char*>(to);
  for (const std::string_view chunk : cord.Chunks()) {
    std::memcpy(next, chunk.data(), chunk.size());
    next += chunk.size();
  }
}

}  // namespace narrowcast::engine
