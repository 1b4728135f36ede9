#include "narrowcast/kernels/cuda/device/formats.cuh"
#include "narrowcast/kernels/cuda/device/segment.cuh"
#include "narrowcast/kernels/cuda/error_report.h"
#include "narrowcast/kernels/rules/scaled_rule.h"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

constexpr int kRunElements = 32;  // For each thread.

// The digits of one thread's terms. Doubles add so few exactly.
class RunningSum {
 public:
  __device__ void Add(float term) {
    if (term == 0 || !isfinite(term)) return;
    const double square = static_cast<double>(term) * term;
    if (square * factor_ >= kBase) RaiseTo(SquareSum::BinOf(fabsf(term)));
    const double digits = square * factor_;
    const double whole = trunc(digits);
    high_ += whole;
    low_ += trunc((digits - whole) * kBase);
  }

  // Every thread of a warp must call it.
  __device__ void Report(DeviceErrorSums::Bins& bins) {
    RaiseTo(static_cast<int>(WarpMax(bin_)));
    for (int gap = 1; gap < kWarpSize; gap *= 2) {
      high_ += __shfl_xor_sync(kWholeWarp, high_, gap);
      low_ += __shfl_xor_sync(kWholeWarp, low_, gap);
    }
    const int lane = threadIdx.x % kWarpSize;
    if (lane >= 4) return;
    const auto digit = static_cast<unsigned long long>(lane < 2 ? low_ : high_);
    atomicAdd(&bins.halves[bin_ + lane / 2][lane % 2], lane % 2 == 0 ? digit & ~0U : digit >> 32U);
  }

 private:
  static constexpr double kBase = static_cast<double>(uint64_t{1} << kDigitBits);

  __device__ void RaiseTo(int bin) {
    if (bin == bin_) return;
    low_ = bin == bin_ + 1 ? high_ : 0;
    high_ = 0;
    bin_ = bin;
    factor_ = SquareSum::FactorOf(bin);
  }

  int bin_ = 0;
  double factor_ = SquareSum::FactorOf(0);
  double high_ = 0;
  double low_ = 0;
};

__global__ void __launch_bounds__(kThreads)
    MeasureError(const __grid_constant__ ErrorProblem problem) {
  const Format& from = DeviceFormatOf(problem.cast.from);
  const Format& to = DeviceFormatOf(problem.cast.to);
  const float global = GlobalScaleOrOne(problem.scales);
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kRunElements;
  int64_t column = problem.weights == nullptr ? 0 : first % problem.columns;
  RunningSum signal;
  RunningSum noise;
  float largest = 0;
  ForEachBlockRun(problem.grid, first, min(int64_t{kRunElements}, problem.grid.elements - first),
                  [&](int64_t offset, int64_t length, int64_t block) {
                    const BlockScale scale = problem.recipe.Load(problem.scales, block, global);
                    for (int64_t i = first + offset; i < first + offset + length; ++i) {
                      const float x = ToFloat(from, LoadCode(problem.input, from.bits, i));
                      const float decoded = (ToFloat(to, LoadCode(problem.output, to.bits, i)) -
                                             static_cast<float>(scale.zero_point)) *
                                            scale.scale;
                      const float root =
                          problem.weights == nullptr ? 1 : problem.weights[column].root;
                      if (++column == problem.columns) column = 0;
                      if (!isfinite(decoded - x)) continue;
                      largest = fmaxf(largest, fabsf(decoded - x));
                      signal.Add(x * root);
                      if (problem.window_noise == nullptr) noise.Add((decoded - x) * root);
                    }
                  });
  for (int64_t i = first / kRunElements; i < problem.window_noise_count;
       i += int64_t{gridDim.x} * kThreads) {
    noise.Add(problem.window_noise[i]);
  }
  signal.Report(problem.sums->signal);
  noise.Report(problem.sums->noise);
  const uint32_t bits = WarpMax(__float_as_uint(largest));
  if (threadIdx.x % kWarpSize == 0) atomicMax(&problem.sums->largest_bits, bits);
}

SquareSum SumOf(const DeviceErrorSums::Bins& bins) {
  const auto digit = [&](int place) {
    return bins.halves[place][0] + (__uint128_t{bins.halves[place][1]} << 32U);
  };
  int bin = SquareSum::kBins - 1;
  while (bin > 0 && digit(bin + 1) == 0) --bin;
  return {bin, digit(bin + 1), digit(bin)};
}

}  // namespace

ErrorSums DeviceErrorSums::ToSums() const { return {largest_bits, SumOf(signal), SumOf(noise)}; }

cudaError_t LaunchErrorReport(const ErrorProblem& problem, cudaStream_t stream) {
  return Launch(MeasureError, DivideUp(problem.grid.elements, kThreads * kRunElements), kThreads,
                problem, stream);
}

}  // namespace narrowcast::gpu::internal
