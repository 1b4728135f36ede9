// Launches the CUDA cast kernels, for callers that hold resolved casts. One thread block converts
// one segment: either a run of one tensor, found from the block's index, or a row of a table.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "narrowcast/kernels/cast.h"
#include "narrowcast/kernels/rules/cast_rule.h"

namespace narrowcast::gpu::internal {

using narrowcast::internal::Tally;

inline constexpr int kWarpSize = 32;
inline constexpr int kThreads = 256;

// Counts the kernels that this thread has launched, for a lane to report.
inline thread_local uint32_t launches_of_thread = 0;

// The most tensors that can share a launch, as the rows of its grid.
inline constexpr int kMaxMembers = 65535;

// Queues kernels on a stream, until one fails.
class Launcher {
 public:
  explicit Launcher(cudaStream_t stream, int members = 1) : stream_(stream), members_(members) {}

  template <typename... Arguments>
  Launcher& operator()(void (*kernel)(Arguments...), int64_t blocks, int threads,
                       std::type_identity_t<Arguments>... arguments) {
    if (blocks > std::numeric_limits<int32_t>::max()) error_ = cudaErrorInvalidValue;
    if (blocks == 0 || error_ != cudaSuccess) return *this;
    ++launches_of_thread;
    std::array<void*, sizeof...(arguments)> places{&arguments...};
    error_ = cudaLaunchKernel(reinterpret_cast<const void*>(kernel),
                              dim3(static_cast<unsigned>(blocks), members_), dim3(threads),
                              places.data(), 0, stream_);
    return *this;
  }

  cudaError_t error() const { return error_; }

 private:
  cudaStream_t stream_;
  int members_;
  cudaError_t error_ = cudaSuccess;
};

template <typename Work>
cudaError_t Launch(void (*kernel)(Work), int64_t blocks, int threads, const Work& work,
                   cudaStream_t stream, int members = 1) {
  return Launcher(stream, members)(kernel, blocks, threads, work).error();
}

// Tensors of one type and shape that share each launch. Whatever has no table here lies one after
// another for all members, as results always do. The tables are in device memory.
struct Group {
  int members = 1;
  const void* const* inputs = nullptr;
  // Only to dequantize.
  const void* const* scales = nullptr;
  const void* const* global_scales = nullptr;
};

struct alignas(64) Segment {
  const uint8_t* input = nullptr;
  uint8_t* output = nullptr;
  int64_t count = 0;
  Cast cast;
};

// A launch's argument: one whole tensor and `counts`, or a group's `inputs`, or else `table` and
// `tallies`.
struct CastWork {
  const uint8_t* input = nullptr;
  uint8_t* output = nullptr;
  int64_t count = 0;
  Cast cast;
  Counts* counts = nullptr;
  int segments_per_block = 1;  // Always 1 with a table.
  const void* const* inputs = nullptr;
  const Segment* table = nullptr;
  Tally* tallies = nullptr;
};

struct CastKernel {
  void (*entry)(CastWork) = nullptr;
  int segment_elements = 0;
  int segments_per_block = 1;  // For a large tensor with counts.
};

// No kernel's segment_elements is smaller.
inline constexpr int kMinSegmentElements = 2048;

// Serves any mix of casts.
CastKernel GeneralKernel();

// A tuned kernel, or else the general one. One kernel serves all of a pair's tuned modes, but for
// stochastic rounding.
CastKernel KernelFor(const Cast& cast);

cudaError_t LaunchTensor(const CastKernel& kernel, const Cast& cast, const void* input,
                         void* output, int64_t count, Counts* counts, cudaStream_t stream);

cudaError_t LaunchGroup(const Cast& cast, const Group& group, void* outputs, int64_t count,
                        cudaStream_t stream);

// Converts each of `rows` segments, and writes its counts to the same row of `tallies`. These are
// plain stores, so the table and the tallies may lie in mapped host memory.
cudaError_t LaunchTable(const CastKernel& kernel, const Segment* table, int rows, Tally* tallies,
                        cudaStream_t stream);

}  // namespace narrowcast::gpu::internal
