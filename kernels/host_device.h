// Marks a rule that is written once and compiled for both the CPU and the GPU.
#pragma once

#ifdef __CUDACC__
#define NARROWCAST_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define NARROWCAST_HOST_DEVICE inline __attribute__((always_inline))
#endif
