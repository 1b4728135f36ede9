// The kernels that serve every scaled cast, one for each stage. A thread block moves a segment
// through shared memory, and each thread walks a short run of it block by block.
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/cuda/device/formats.cuh"
#include "narrowcast/kernels/cuda/device/member.cuh"
#include "narrowcast/kernels/cuda/scaled_kernels.h"
#include "narrowcast/kernels/rules/scaled_rule.h"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

constexpr int kRunElements = kScaledSegmentElements / kThreads;

// A segment's values, and later its codes. The padding puts each thread's run in another bank.
class SharedSegment {
 public:
  __device__ uint32_t& operator[](int i) { return words_[i + i / kRunElements]; }
  __device__ float value(int i) { return __uint_as_float((*this)[i]); }

 private:
  uint32_t words_[kScaledSegmentElements + kThreads];
};

// This thread block's share of a problem.
struct Assignment {
  const ScaledProblem& problem;
  int64_t segment;
};

__device__ Assignment AssignmentOf(const ScaledWork& work) {
  if (work.rows == nullptr) return {work.problem, blockIdx.x};
  const ScaledRow row = work.rows[blockIdx.x];
  return {work.problems[row.problem], row.segment};
}

class SegmentView {
 public:
  __device__ SegmentView(const Assignment& assigned, int size, SharedSegment& shared)
      : problem_(assigned.problem),
        first_(assigned.segment * size),
        count_(static_cast<int>(min(int64_t{size}, problem_.grid.elements - first_))),
        shared_(shared) {}

  __device__ int64_t first() const { return first_; }
  __device__ int64_t last() const { return first_ + count_ - 1; }

  __device__ void Load() const {
    const Format& from = DeviceFormatOf(problem_.cast.from);
    const uint8_t* input = InputOf(problem_);
#pragma unroll 4
    for (int i = threadIdx.x; i < count_; i += kThreads) {
      shared_[i] = __float_as_uint(ToFloat(from, LoadCode(input, from.bits, first_ + i)));
    }
    __syncthreads();
  }

  // Calls visit(begin, end, block) for this thread's elements.
  template <typename Visit>
  __device__ void ForEachOwnRun(Visit visit) const {
    const int start = threadIdx.x * kRunElements;
    ForEachBlockRun(problem_.grid, first_ + start, min(kRunElements, count_ - start),
                    [&](int64_t offset, int64_t length, int64_t block) {
                      const int begin = start + static_cast<int>(offset);
                      visit(begin, begin + static_cast<int>(length), block);
                    });
  }

  __device__ Range Measure(int begin, int end) const {
    Range range;
    for (int i = begin; i < end; ++i)
      range.Merge(RangeOf(shared_.value(i), problem_.recipe.rule()));
    return range;
  }

  __device__ void StoreCodes() const {
    __syncthreads();
    const int bits = DeviceFormatOf(problem_.cast.to).bits;
    uint8_t* output = OutputOf(problem_) + first_ * bits / 8;
    if (bits >= 8) {
      for (int i = threadIdx.x; i < count_; i += kThreads) StoreCode(output, bits, i, shared_[i]);
      return;
    }
    for (int quad = threadIdx.x * kQuad; quad < count_; quad += kThreads * kQuad) {
      StoreQuad(output, bits, quad, min(kQuad, count_ - quad), [&](int i) { return shared_[i]; });
    }
  }

 private:
  const ScaledProblem& problem_;
  int64_t first_;
  int count_;
  SharedSegment& shared_;
};

__device__ void MergeShared(Range& into, const Range& range) {
  atomicMax(&into.below, range.below);
  atomicMax(&into.above, range.above);
}

// A stale read costs only an atomic that was not needed.
__device__ void MergeGlobal(Range& into, const Range& range) {
  if (range.below > __ldcg(&into.below)) atomicMax(&into.below, range.below);
  if (range.above > __ldcg(&into.above)) atomicMax(&into.above, range.above);
}

__global__ void __launch_bounds__(kThreads)
    MeasureGeneral(const __grid_constant__ ScaledWork work) {
  __shared__ SharedSegment shared;
  const Assignment assigned = AssignmentOf(work);
  const ScaledProblem& problem = assigned.problem;
  const SegmentView segment(assigned, kScaledSegmentElements, shared);
  segment.Load();
  Range all;
  segment.ForEachOwnRun([&](int begin, int end, int64_t block) {
    const Range range = segment.Measure(begin, end);
    all.Merge(range);
    if (problem.measures_blocks) MergeGlobal(RangesOf(problem)[1 + block], range);
  });
  if (problem.measures_tensor) MergeGlobal(RangesOf(problem)[0], all);
}

__global__ void __launch_bounds__(kThreads) FinishScales(const __grid_constant__ ScaledWork work) {
  const auto [problem, segment] = AssignmentOf(work);
  const float global = problem.measures_tensor ? GlobalScaleOf(RangesOf(problem)[0])
                                               : GlobalScaleOrOne(ScalesOf(problem));
  if (problem.measures_tensor && segment == 0 && threadIdx.x == 0)
    *ScalesOf(problem).global_scale = global;
  if (!problem.measures_blocks) return;
  const int64_t end = min((segment + 1) * kScaledSegmentBlocks, problem.grid.blocks);
  for (int64_t block = segment * kScaledSegmentBlocks + threadIdx.x; block < end;
       block += kThreads) {
    problem.recipe.Store(ScalesOf(problem), block,
                         problem.recipe.Compute(RangesOf(problem)[1 + block], global));
  }
}

// The segment holds whole blocks. Their scales go to global memory, where all its threads see them.
__device__ void ComputeOwnScales(const ScaledProblem& problem, const SegmentView& segment,
                                 float global) {
  __shared__ uint2 storage[kScaledSegmentBlocks];
  Range* const ranges = reinterpret_cast<Range*>(storage);
  const int64_t first_block = RowRunAt(problem.grid, segment.first()).block;
  const auto blocks =
      static_cast<int>(RowRunAt(problem.grid, segment.last()).block - first_block + 1);
  for (int i = threadIdx.x; i < blocks; i += kThreads) ranges[i] = {};
  __syncthreads();
  segment.ForEachOwnRun([&](int begin, int end, int64_t block) {
    MergeShared(ranges[block - first_block], segment.Measure(begin, end));
  });
  __syncthreads();
  for (int i = threadIdx.x; i < blocks; i += kThreads) {
    problem.recipe.Store(ScalesOf(problem), first_block + i,
                         problem.recipe.Compute(ranges[i], global));
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads)
    ConvertGeneralScaled(const __grid_constant__ ScaledWork work) {
  __shared__ SharedSegment shared;
  const Assignment assigned = AssignmentOf(work);
  const ScaledProblem& problem = assigned.problem;
  const SegmentView segment(assigned, problem.segment_elements, shared);
  const Scales scales = ScalesOf(problem);
  const float global = GlobalScaleOrOne(scales);
  segment.Load();
  if (problem.fused) ComputeOwnScales(problem, segment, global);

  constexpr Format kFloat32 = kFormat<DataType::kFloat32>;
  const Format to = DeviceFormatOf(problem.cast.to);
  const ScaledRule rule(DeviceFormatOf(problem.cast.from), kFloat32, to, problem.cast);
  RandomWords random(problem.cast.Skipping(segment.first()));
  Tally tally;
  segment.ForEachOwnRun([&](int begin, int end, int64_t block) {
    const BlockScale scale = problem.recipe.Load(scales, block, global);
    for (int i = begin; i < end; ++i) {
      shared[i] = static_cast<uint32_t>(rule.Apply(shared.value(i), scale, tally, random[i]));
    }
  });
  segment.StoreCodes();
  ReportTally(tally, problem);
}

}  // namespace

GeneralStageKernel GeneralKernelFor(Stage stage) {
  if (stage == kMeasure) return MeasureGeneral;
  return stage == kFinish ? FinishScales : ConvertGeneralScaled;
}

}  // namespace narrowcast::gpu::internal
