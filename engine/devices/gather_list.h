// The rows by which a GPU fetches messages from the memory that they were received in.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "narrowcast/engine/tensor_bytes.h"
#include "narrowcast/kernels/cuda/gather.h"

namespace narrowcast::engine {

class GatherList {
 public:
  // Otherwise copying it on the host costs less than a launch.
  static bool Pays(const TensorBytes& message);

  // Chunks that are small, or out of the GPU's reach, go through the same offset of `pinned`.
  void Add(const TensorBytes& message, uint8_t* pinned, uint8_t* to);
  void Clear() { rows_.clear(); }

  std::span<const gpu::internal::GatherRow> rows() const { return rows_; }

 private:
  void AddRun(const uint8_t* from, uint8_t* to, int64_t size);

  std::vector<gpu::internal::GatherRow> rows_;
};

}  // namespace narrowcast::engine
