#include "narrowcast/kernels/cuda/convert.h"

#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/checks/resolve.h"
#include "narrowcast/kernels/cuda/launch.h"
#include "narrowcast/kernels/cuda/status.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {
namespace gpu {
namespace internal {

cudaError_t LaunchTensor(const CastKernel& kernel, const Cast& cast, const void* input,
                         void* output, int64_t count, Counts* counts, cudaStream_t stream) {
  if (count < 0) return cudaErrorInvalidValue;
  using narrowcast::internal::DivideUp;
  constexpr int64_t kManySegments =
      16384;  // A smaller tensor needs all the thread blocks it can get.
  const int64_t segments = DivideUp(count, kernel.segment_elements);
  const int each = counts != nullptr && segments >= kManySegments ? kernel.segments_per_block : 1;
  return Launch(kernel.entry, DivideUp(segments, each), kThreads,
                {.input = static_cast<const uint8_t*>(input),
                 .output = static_cast<uint8_t*>(output),
                 .count = count,
                 .cast = cast,
                 .counts = counts,
                 .segments_per_block = each},
                stream);
}

cudaError_t LaunchGroup(const Cast& cast, const Group& group, void* outputs, int64_t count,
                        cudaStream_t stream) {
  const CastKernel kernel = KernelFor(cast);
  return Launch(kernel.entry, narrowcast::internal::DivideUp(count, kernel.segment_elements),
                kThreads,
                {.output = static_cast<uint8_t*>(outputs),
                 .count = count,
                 .cast = cast,
                 .inputs = group.inputs},
                stream, group.members);
}

cudaError_t LaunchTable(const CastKernel& kernel, const Segment* table, int rows, Tally* tallies,
                        cudaStream_t stream) {
  return Launch(kernel.entry, rows, kThreads, {.table = table, .tallies = tallies}, stream);
}

}  // namespace internal

absl::Status Convert(const Cast& cast, const void* input, void* output, int64_t count,
                     Counts* counts, cudaStream_t stream) {
  ABSL_ASSIGN_OR_RETURN(const Cast resolved, Resolve(cast));
  if (count < 0) return Invalid("count ", count, " is negative");
  ABSL_RETURN_IF_ERROR(internal::CheckCountsFor(cast, counts));
  return internal::ToStatus(internal::LaunchTensor(internal::KernelFor(resolved), resolved, input,
                                                   output, count, counts, stream),
                            "launching a cast");
}

}  // namespace gpu

namespace {

cudaError_t FloatToInteger(DataType to, const float* input, void* output, int64_t num,
                           bool rounding_up, cudaStream_t stream) {
  const Cast cast{.from = DataType::kFloat32,
                  .to = to,
                  .modes = {rounding_up ? Rounding::kAddHalfFloor : Rounding::kTowardZero,
                            Overflow::kSaturate}};
  return gpu::internal::LaunchTensor(gpu::internal::KernelFor(cast), cast, input, output, num,
                                     nullptr, stream);
}

}  // namespace

cudaError_t float_to_int8(const float* input, int8_t* output, int64_t num, bool rounding_up,
                          cudaStream_t stream) {
  return FloatToInteger(DataType::kInt8, input, output, num, rounding_up, stream);
}

cudaError_t float_to_int32(const float* input, int32_t* output, int64_t num, bool rounding_up,
                           cudaStream_t stream) {
  return FloatToInteger(DataType::kInt32, input, output, num, rounding_up, stream);
}

}  // namespace narrowcast
