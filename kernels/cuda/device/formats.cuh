// The table of formats, where device code can read it.
#pragma once

#include "narrowcast/kernels/formats.h"

namespace narrowcast::gpu::internal {

static __constant__ const auto kDeviceFormats = narrowcast::internal::MakeFormats();

static __device__ __forceinline__ const Format& DeviceFormatOf(DataType type) {
  return kDeviceFormats[IndexOf(type)];
}

}  // namespace narrowcast::gpu::internal
