#include "narrowcast/kernels/cuda/scaled_sequence.h"

#include <optional>

#include "narrowcast/kernels/cuda/scaled_kernels.h"
#include "narrowcast/kernels/cuda/search/problem.h"

namespace narrowcast::gpu::internal {
namespace {

using namespace narrowcast::internal;

int64_t WindowsOfAllRows(const ScaledCast& scaled) {
  const Search& search = scaled.search;
  return HasFeedback(search) ? scaled.grid.elements / search.columns * WindowCount(search) : 0;
}

// Points the problem to the parts of its scratch, and returns their size. Null `scratch` only
// measures. The tensor's range is at its start.
int64_t PlaceScratch(const ScaledCast& scaled, uint8_t* scratch, SearchProblem& problem) {
  const Search& search = scaled.search;
  int64_t bytes = 16;
  const auto take = [&]<typename T>(T*& place, int64_t count) {
    if (scratch != nullptr) place = reinterpret_cast<T*>(scratch + bytes);
    bytes += DivideUp(count * int64_t{sizeof(T)}, 16) * 16;
  };
  if (search.window > 0) take(problem.columns, search.columns);
  if (!HasFeedback(search)) return bytes;
  take(problem.adjusted, scaled.grid.elements);
  take(problem.window_noise, WindowsOfAllRows(scaled));
  if (!HasWideWindow(search)) {
    take(problem.factors, WindowCount(search));
    return bytes;
  }
  WideFactor& factor = problem.wide_factor;
  factor.size = InWholeStrips(search.columns);
  take(factor.matrix, factor.size * factor.size);
  take(factor.weight, search.columns);
  take(factor.order, search.columns);
  take(factor.rank, search.columns);
  take(factor.state, 1);
  take(factor.inner_moments, int64_t{kStrip} * kStrip);
  take(factor.outer_moments, kStrip * factor.size);
  take(factor.negated_u, kStrip * factor.size);
  WideRows& rows = problem.wide_rows;
  rows.lanes = InWholeStrips(2 * (scaled.grid.elements / search.columns));
  take(rows.sums, factor.size * rows.lanes);
  take(rows.errors, kStrip * rows.lanes);
  take(rows.noise, rows.lanes);
  return bytes;
}

cudaError_t LaunchSearch(const SearchProblem& problem, cudaStream_t stream) {
  cudaError_t error = LaunchScaleSearch(problem, stream);
  if (error != cudaSuccess || !HasFeedback(problem.search)) return error;
  if (!HasWideWindow(problem.search)) return LaunchWindowFeedback(problem, stream);
  error = LaunchWideFactor(problem, stream);
  return error == cudaSuccess ? LaunchWideFeedback(problem, stream) : error;
}

bool Searches(const ScaledCast& scaled) {
  return scaled.search.enabled() && scaled.grid.elements > 0;
}

ScaledPlan PlanOf(const ScaledSequence& sequence, KernelChoice choice = KernelChoice::kFastest) {
  void* const output = choice == KernelChoice::kRestoring ? sequence.restored : sequence.output;
  ScaledPlan plan =
      PlanScaled(sequence.scaled, sequence.input, output, sequence.scales, choice, sequence.group);
  plan.problem.counts = sequence.counts;
  return plan;
}

// Nothing if the codes must be written, and then dequantized.
std::optional<ScaledPlan> RestoringPlanOf(const ScaledSequence& sequence) {
  if (sequence.restored == nullptr || Searches(sequence.scaled) || sequence.error_sums != nullptr) {
    return std::nullopt;
  }
  const ScaledPlan plan = PlanOf(sequence, KernelChoice::kRestoring);
  return plan.stages[kConvert].tuned == nullptr ? std::nullopt : std::optional(plan);
}

cudaError_t LaunchDequantize(const ScaledSequence& quantized, cudaStream_t stream) {
  const ScaledCast& scaled = quantized.scaled;
  const ScaledCast back{.cast = RestoringCast(FormatOf(scaled.cast.from), FormatOf(scaled.cast.to)),
                        .grid = scaled.grid,
                        .scale_type = scaled.scale_type};
  return LaunchPlan(PlanOf({back, quantized.output, quantized.restored, quantized.scales}), nullptr,
                    stream);
}

// It notes in `report` what the search has left for the error report.
cudaError_t LaunchSearched(const ScaledSequence& sequence, uint8_t* scratch, ErrorProblem& report,
                           cudaStream_t stream) {
  const ScaledCast& scaled = sequence.scaled;
  SearchProblem problem{.input = static_cast<const uint8_t*>(sequence.input),
                        .from = scaled.cast.from,
                        .rows = scaled.grid.elements / scaled.search.columns,
                        .search = scaled.search,
                        .scales = sequence.scales,
                        .recipe = ScaleRecipe(scaled),
                        .candidates = Candidates(scaled),
                        .fault = sequence.importance_fault};
  PlaceScratch(scaled, scratch, problem);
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

int64_t ScaledSequence::ScratchBytes() const {
  if (const auto plan = RestoringPlanOf(*this)) return plan->scratch_bytes();
  SearchProblem unplaced;
  return Searches(scaled) ? PlaceScratch(scaled, nullptr, unplaced) : PlanOf(*this).scratch_bytes();
}

cudaError_t ScaledSequence::Launch(void* scratch, cudaStream_t stream) const {
  if (const auto plan = RestoringPlanOf(*this)) return LaunchPlan(*plan, scratch, stream);
  ErrorProblem report{.input = static_cast<const uint8_t*>(input),
                      .output = static_cast<const uint8_t*>(output),
                      .cast = scaled.cast,
                      .grid = scaled.grid,
                      .scales = scales,
                      .recipe = ScaleRecipe(scaled),
                      .columns = scaled.search.columns,
                      .sums = error_sums};
  cudaError_t error = Searches(scaled)
                          ? LaunchSearched(*this, static_cast<uint8_t*>(scratch), report, stream)
                          : LaunchPlan(PlanOf(*this), scratch, stream);
  if (error == cudaSuccess && restored != nullptr) error = LaunchDequantize(*this, stream);
  return error != cudaSuccess || error_sums == nullptr ? error : LaunchErrorReport(report, stream);
}

}  // namespace narrowcast::gpu::internal
