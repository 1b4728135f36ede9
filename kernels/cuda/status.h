// The errors that the GPU entry points share.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "narrowcast/kernels/cast.h"

namespace narrowcast::gpu::internal {

inline absl::Status ToStatus(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(action, " failed with CUDA error ", error, " (",
                                          cudaGetErrorName(error),
                                          "): ", cudaGetErrorString(error)));
}

inline absl::Status CheckCountsFor(const Cast& cast, const Counts* counts) {
  if (cast.modes.overflow != Overflow::kError || counts != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError("overflow error is reported through counts, which is null");
}

}  // namespace narrowcast::gpu::internal
