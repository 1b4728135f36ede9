#include "narrowcast/kernels/cuda/scaled_sequence.h"

#include "absl/strings/str_cat.h"
#include "narrowcast/kernels/cuda/search_launch.h"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

int64_t WindowsOfAllRows(const ScaledCast& scaled) {
  const Search& search = scaled.search;
  return HasFeedback(search) ? scaled.grid.elements / search.columns * WindowCount(search) : 0;
}

// Where the parts of a search's scratch lie. The tensor's range is at its start.
struct SearchScratch {
  explicit SearchScratch(const ScaledCast& scaled) {
    const Search& search = scaled.search;
    const auto take = [this](int64_t count, int64_t size) {
      return std::exchange(bytes, bytes + DivideUp(count * size, 16) * 16);
    };
    take(1, sizeof(Range));
    columns = take(search.window > 0 ? search.columns : 0, sizeof(ColumnWeights));
    factors = take(HasFeedback(search) ? WindowCount(search) : 0, sizeof(WindowFactor));
    adjusted = take(HasFeedback(search) ? scaled.grid.elements : 0, sizeof(float));
    window_noise = take(WindowsOfAllRows(scaled), sizeof(float));
  }

  int64_t bytes = 0;
  int64_t columns = 0;
  int64_t factors = 0;
  int64_t adjusted = 0;
  int64_t window_noise = 0;
};

bool Searches(const ScaledCast& scaled) {
  return scaled.search.enabled() && scaled.grid.elements > 0;
}

ScaledPlan PlanOf(const ScaledSequence& sequence) {
  ScaledPlan plan = PlanScaled(sequence.scaled, sequence.input, sequence.output, sequence.scales,
                               KernelChoice::kFastest);
  plan.problem.counts = sequence.counts;
  return plan;
}

// It notes in `report` what the search has left for the error report.
cudaError_t LaunchSearched(const ScaledSequence& sequence, uint8_t* scratch, ErrorProblem& report,
                           cudaStream_t stream) {
  const ScaledCast& scaled = sequence.scaled;
  const SearchScratch places(scaled);
  const SearchProblem problem{
      .input = static_cast<const uint8_t*>(sequence.input),
      .from = scaled.cast.from,
      .rows = scaled.grid.elements / scaled.search.columns,
      .search = scaled.search,
      .scales = sequence.scales,
      .recipe = ScaleRecipe(scaled),
      .candidates = Candidates(scaled),
      .columns = reinterpret_cast<ColumnWeights*>(scratch + places.columns),
      .factors = reinterpret_cast<WindowFactor*>(scratch + places.factors),
      .adjusted = reinterpret_cast<float*>(scratch + places.adjusted),
      .window_noise = reinterpret_cast<float*>(scratch + places.window_noise),
      .fault = sequence.importance_fault};
  // Blocks this small are never measured beforehand, so this finds at most the global scale.
  ScaledSequence flat = sequence;
  flat.scaled.grid = *MakeBlockGrid({scaled.grid.elements}, {kSearchRun});
  ScaledPlan measuring = PlanOf(flat);
  measuring.stages[kConvert] = {};
  cudaError_t error = LaunchPlan(measuring, scratch, stream);
  if (error == cudaSuccess) error = LaunchSearch(problem, stream);

  ScaledSequence rounding = sequence;
  rounding.scaled.rule = ScaleRule::kGiven;
  if (scaled.search.window > 0) report.weights = problem.columns;
  if (HasFeedback(scaled.search)) {
    rounding.scaled.cast.from = DataType::kFloat32;
    rounding.input = problem.adjusted;
    report.window_noise = problem.window_noise;
    report.window_noise_count = WindowsOfAllRows(scaled);
  }
  return error == cudaSuccess ? LaunchStage(PlanOf(rounding), kConvert, stream) : error;
}

}  // namespace

absl::Status CheckWindow(const Search& search) {
  if (!HasWideWindow(search)) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("feedback along rows of ", search.window,
                   " columns runs only on the CPU; on a GPU, a window has at most ", kMaxWindow));
}

int64_t ScaledSequence::ScratchBytes() const {
  return Searches(scaled) ? SearchScratch(scaled).bytes : PlanOf(*this).scratch_bytes();
}

cudaError_t ScaledSequence::Launch(void* scratch, cudaStream_t stream) const {
  ErrorProblem report{.input = static_cast<const uint8_t*>(input),
                      .output = static_cast<const uint8_t*>(output),
                      .cast = scaled.cast,
                      .grid = scaled.grid,
                      .scales = scales,
                      .recipe = ScaleRecipe(scaled),
                      .columns = scaled.search.columns,
                      .sums = error_sums};
  const cudaError_t error =
      Searches(scaled) ? LaunchSearched(*this, static_cast<uint8_t*>(scratch), report, stream)
                       : LaunchPlan(PlanOf(*this), scratch, stream);
  return error != cudaSuccess || error_sums == nullptr ? error : LaunchErrorReport(report, stream);
}

}  // namespace narrowcast::gpu::internal
