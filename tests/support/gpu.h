// For tests that need a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/log/check.h"
#include "gtest/gtest.h"

namespace narrowcast::test {

class DeviceBuffer {
 public:
  explicit DeviceBuffer(size_t size) : size_(size) {
    CHECK_EQ(cudaMalloc(&data_, size), cudaSuccess);
  }
  explicit DeviceBuffer(const std::vector<uint8_t>& bytes) : DeviceBuffer(bytes.size()) {
    CHECK_EQ(cudaMemcpy(data_, bytes.data(), size_, cudaMemcpyHostToDevice), cudaSuccess);
  }
  ~DeviceBuffer() { cudaFree(data_); }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;

  template <typename T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_);
  }

  template <typename T = uint8_t>
  std::vector<T> Download() const {
    std::vector<T> values(size_ / sizeof(T));
    CHECK_EQ(cudaMemcpy(values.data(), data_, size_, cudaMemcpyDeviceToHost), cudaSuccess);
    return values;
  }

 private:
  void* data_ = nullptr;
  size_t size_;
};

// Skips when there is no GPU, or fails if NARROWCAST_REQUIRE_GPU is set.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
      ASSERT_EQ(std::getenv("NARROWCAST_REQUIRE_GPU"), nullptr) << "no GPU, and one is required";
      GTEST_SKIP() << "no GPU";
    }
    keep_block_.emplace(1);
  }

 private:
  // While it lives the driver keeps its block of memory, and small allocations are quick.
  std::optional<DeviceBuffer> keep_block_;
};

}  // namespace narrowcast::test
