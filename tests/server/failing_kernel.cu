// A device-side assert, which leaves the process's CUDA context with a sticky error.
#undef NDEBUG
#include <cassert>

namespace narrowcast::test {
namespace {

__global__ void Fail() { assert(threadIdx.x > 0); }

}  // namespace

// It waits, but keeps the error to itself, so that the lane has to find it.
void LaunchFailingKernel() {
  Fail<<<1, 1>>>();
  cudaDeviceSynchronize();
}

}  // namespace narrowcast::test
