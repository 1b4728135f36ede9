// Converts a tensor that already lies on a GPU, on the caller's own stream and in the caller's own
// memory. It only queues work, and never waits for any, so a CUDA graph can capture it.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "narrowcast/engine/request.h"

namespace narrowcast::engine {

// What GPU memory is asked for. All but kScratch are results.
enum class Purpose : uint8_t {
  kScale,
  kZeroPoint,
  kGlobalScale,
  kCounts,
  kErrorSums,
  kImportanceFault,
  kScratch
};

// Returns GPU memory for such a tensor, which must last until the stream has done the work.
using GpuAllocator = absl::FunctionRef<absl::StatusOr<void*>(Purpose, DataType, ShapeView)>;

struct StreamWork {
  int ordinal = 0;
  void* stream = nullptr;  // A cudaStream_t.
  const void* input = nullptr;
  void* output = nullptr;
  // Either all of the scaling's tensors lie on the GPU, at these addresses, and their values are
  // not checked; or all hold their own data, which is checked and then uploaded.
  bool scaling_on_gpu = false;
  const void* scale = nullptr;
  const void* zero_point = nullptr;
  const void* global_scale = nullptr;
  // Always on the GPU. A uint32 of kImportanceFault becomes 1 if its values are not valid.
  const void* importance = nullptr;
  const uint64_t* seed = nullptr;  // If it is on the GPU. It takes the request's place.
  // Unless it is null, a quantize writes its dequantized values here, and may leave `output` alone.
  void* restored = nullptr;
  // Asks for a Counts, as bytes. Overflow::kError is the caller's to check, from those.
  bool counts = false;

  // In place of `input`: tensors like the request's, which share each launch. Every result gets a
  // first dimension, with an entry for each. A group has no search and no error report, and a cast
  // of one has no counts. To quantize, it may be given only `global_scale`, as one for each. To
  // dequantize, it is given only the two lists below.
  std::vector<const void*> inputs;
  std::vector<const void*> scales;
  std::vector<const void*> global_scales;
};

// The request's input has no data, and each of its tensors has passed CheckTensor. An error
// report is left as the bytes of kErrorSums.
absl::Status ConvertOnStream(const Request& request, const StreamWork& work, GpuAllocator allocate);

// `bytes` are a copy of those, in host memory.
QuantizationError ReadErrorSums(const void* bytes);

// Returns once the stream has done its work.
absl::Status AwaitStream(int ordinal, void* stream);

}  // namespace narrowcast::engine
