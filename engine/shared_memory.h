// Memory that devices read and write in place: a client's, or the server's receive buffers.
#pragma once

#include <cstdint>
#include <cstring>

#include "absl/status/status.h"

namespace narrowcast::engine {

class Device;

class SharedMemory {
 public:
  struct View {
    uint8_t* host = nullptr;  // Null for GPU memory.
    uint8_t* gpu = nullptr;   // Null if there is no GPU.
    int64_t size = 0;
    const Device* home = nullptr;  // If set, the one device that can reach it.
  };

  explicit SharedMemory(const View& view) : view_(view) {}
  virtual ~SharedMemory() = default;
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  const View& view() const { return view_; }

  virtual absl::Status Read(int64_t offset, int64_t size, uint8_t* to) const {
    std::memcpy(to, view_.host + offset, size);
    return absl::OkStatus();
  }
  virtual absl::Status Write(int64_t offset, int64_t size, const uint8_t* from) const {
    std::memcpy(view_.host + offset, from, size);
    return absl::OkStatus();
  }

 private:
  View view_;
};

}  // namespace narrowcast::engine
