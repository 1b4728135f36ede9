// The CUDA kernels that ours are measured beside. Neither counts overflows or NaNs.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cub/device/device_transform.cuh>

#include "narrowcast/kernels/cast.h"

namespace {

using narrowcast::Cast;
using enum narrowcast::DataType;

template <typename To>
struct CastTo {
  template <typename From>
  __device__ To operator()(From value) const {
    const auto x = static_cast<float>(value);
    if constexpr (std::is_same_v<To, int8_t>) {
      return static_cast<To>(max(-128, min(127, __float2int_rz(x))));
    } else {
      return static_cast<To>(x);
    }
  }
};

template <typename From, typename To>
int Transform(const void* input, void* output, int64_t count) {
  return cub::DeviceTransform::Transform(static_cast<const From*>(input), static_cast<To*>(output),
                                         count, CastTo<To>{});
}

__global__ void OneElementPerThread(const float* input, int8_t* output, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) output[i] = CastTo<int8_t>{}(input[i]);
}

}  // namespace

extern "C" int naive_float_to_int8(const float* input, int8_t* output, int64_t count) {
  OneElementPerThread<<<(count + 255) / 256, 256>>>(input, output, count);
  return cudaGetLastError();
}

extern "C" int cub_convert(const Cast* cast, const void* input, void* output, int64_t count) {
  const auto is = [&](auto from, auto to) { return cast->from == from && cast->to == to; };
  if (is(kFloat32, kInt8)) return Transform<float, int8_t>(input, output, count);
  if (is(kFloat32, kInt32)) return Transform<float, int32_t>(input, output, count);
  if (is(kFloat32, kBfloat16)) return Transform<float, __nv_bfloat16>(input, output, count);
  if (is(kFloat16, kFloat32)) return Transform<__half, float>(input, output, count);
  if (is(kBfloat16, kFloat8E4m3fn))
    return Transform<__nv_bfloat16, __nv_fp8_e4m3>(input, output, count);
  if (is(kFloat8E4m3fn, kBfloat16))
    return Transform<__nv_fp8_e4m3, __nv_bfloat16>(input, output, count);
  if (is(kInt8, kFloat16)) return Transform<int8_t, __half>(input, output, count);
  return cudaErrorNotSupported;
}
