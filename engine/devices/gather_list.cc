#include "narrowcast/engine/devices/gather_list.h"

#include <algorithm>

#include "narrowcast/engine/devices/stream_copy.h"

namespace narrowcast::engine {
namespace {

using gpu::internal::kGatherWindowBytes;

constexpr int64_t kLeastGatheredMessageBytes = int64_t{64} << 10;
// This also keeps the rows under a hundredth of the message.
constexpr int64_t kLeastGatheredChunkBytes = int64_t{8} << 10;

const uint8_t* InPlace(const TensorBytes& message, std::string_view chunk) {
  return std::ssize(chunk) < kLeastGatheredChunkBytes ? nullptr : message.OnGpu(chunk);
}

}  // namespace

bool GatherList::Pays(const TensorBytes& message) {
  if (message.size() < kLeastGatheredMessageBytes) return false;
  const absl::Cord::ChunkRange chunks = message.chunks().Chunks();
  return std::any_of(chunks.begin(), chunks.end(),
                     [&](std::string_view chunk) { return InPlace(message, chunk) != nullptr; });
}

void GatherList::Add(const TensorBytes& message, uint8_t* pinned, uint8_t* to) {
  int64_t listed = 0;
  int64_t offset = 0;
  for (const std::string_view chunk : message.chunks().Chunks()) {
    if (const uint8_t* const in_place = InPlace(message, chunk)) {
      AddRun(pinned + listed, to + listed, offset - listed);
      AddRun(in_place, to + offset, std::ssize(chunk));
      listed = offset + std::ssize(chunk);
    } else {
      StreamCopy(chunk, pinned + offset);
    }
    offset += std::ssize(chunk);
  }
  AddRun(pinned + listed, to + listed, offset - listed);
}

void GatherList::AddRun(const uint8_t* from, uint8_t* to, int64_t size) {
  for (int64_t done = 0; done < size; done += rows_.back().size) {
    const auto into_window =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(from + done) % kGatherWindowBytes);
    rows_.push_back({.from = from + done,
                     .to = to + done,
                     .size = std::min(size - done, kGatherWindowBytes - into_window)});
  }
}

}  // namespace narrowcast::engine
