// The bytes of a tensor or of a piece of one, wherever they lie. Cheap to copy.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "narrowcast/engine/shared_memory.h"

namespace narrowcast::engine {

class TensorBytes {
 public:
  TensorBytes() = default;
  // A message's chunks, which cannot be written. Any of them may lie in `received_in`.
  explicit TensorBytes(absl::Cord chunks, const SharedMemory* received_in = nullptr)
      : size_(static_cast<int64_t>(chunks.size())),
        chunks_(std::move(chunks)),
        received_in_(received_in) {}
  // These two do not own their memory.
  TensorBytes(uint8_t* host, int64_t size) : size_(size), host_(host) {}
  TensorBytes(const SharedMemory& memory, int64_t offset, int64_t size);

  int64_t size() const { return size_; }
  const absl::Cord& chunks() const { return chunks_; }
  // Null for chunks and for GPU memory.
  uint8_t* host() const { return host_; }
  // Null unless a GPU can use the bytes where they are.
  uint8_t* gpu() const;
  // The same for one of the chunks.
  const uint8_t* OnGpu(std::string_view chunk) const;
  bool shared() const { return shared_ != nullptr; }
  const Device* home() const { return shared() ? shared_->view().home : nullptr; }

  TensorBytes Subrange(int64_t offset, int64_t size) const;

  // Only GPU memory can make these fail.
  absl::Status CopyTo(uint8_t* to) const;
  absl::Status CopyFrom(const uint8_t* from) const;
  // Runs of bytes at even distances. In `to` and `from` they follow one another.
  struct Rows {
    int64_t offset = 0;
    int64_t stride = 0;
    int64_t width = 0;
    int64_t count = 0;
  };
  absl::Status CopyRowsTo(const Rows& rows, uint8_t* to) const;
  absl::Status CopyRowsFrom(const Rows& rows, const uint8_t* from) const;
  // The bytes in one run of host memory, which is `scratch` if they must be copied.
  absl::StatusOr<const uint8_t*> Flat(std::vector<uint8_t>& scratch) const;

 private:
  int64_t size_ = 0;
  absl::Cord chunks_;
  const SharedMemory* received_in_ = nullptr;
  uint8_t* host_ = nullptr;
  const SharedMemory* shared_ = nullptr;
  int64_t offset_ = 0;  // Into shared_.
};

}  // namespace narrowcast::engine
