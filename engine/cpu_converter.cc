#include "narrowcast/engine/cpu_converter.h"

#include <algorithm>
#include <array>

#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/cutting/cutter.h"
#include "narrowcast/engine/devices/cpu_device.h"
#include "narrowcast/engine/parallel_for.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/engine/scale_store.h"

namespace narrowcast::engine {
namespace {

// These are weights: bytes moved, or nanoseconds where the kernel is slower than a byte in each.
// A thread is started only for work that takes several times as long as starting it.
constexpr int64_t kWeightPerThread = 4 * kMiB;
constexpr int64_t kPieceWeight = 2 * kMiB;
constexpr int64_t kTileWeight = 4 * kMiB;

}  // namespace

absl::StatusOr<Result> CpuConverter::Run(const Request& request, const Conversion& conversion,
                                         absl::Span<uint8_t> output) {
  ScaleStore scales;
  ABSL_RETURN_IF_ERROR(scales.Load(conversion, request.scaling));
  const auto most_threads = [this] { return threads_ > 0 ? threads_ : UsableCores(); };
  if (internal::HasWideWindow(conversion.scaled.search)) scales.FactorWideWindow(most_threads());
  Cutter cutter(scales.MakeTask(request, TensorBytes(request.input.data),
                                {output.data(), std::ssize(output)}));

  const ScaledCast& scaled = cutter.whole().scaled;
  const Cost cost = Cost::OnLane(cutter.whole(), CpuWorkPerElement(scaled));
  auto threads = static_cast<int>(cost.Of({.grid = scaled.grid}) / kWeightPerThread);
  if (threads > 1) threads = std::min(threads, most_threads());
  // A search is cut even on one thread, so that a tile's factors stay in the cache.
  const bool searches = scaled.search.enabled();
  if (searches || threads > 1) cutter.Cut(cost, searches ? kTileWeight : kPieceWeight);

  ABSL_RETURN_IF_ERROR(cutter.MeasureAll(threads));
  const PieceList pieces = cutter.pieces();
  ABSL_RETURN_IF_ERROR(ParallelFor(pieces.size(), threads, [&](int64_t index) -> absl::Status {
    PieceTask piece{.piece = pieces[index]};
    ABSL_RETURN_IF_ERROR(cutter.Prepare(piece));
    ABSL_RETURN_IF_ERROR(MakeCpuLane()->Run(std::array{&piece.task}).status());
    return cutter.Join(piece);
  }));
  ABSL_ASSIGN_OR_RETURN(const Totals totals, cutter.Finish());
  return scales.TakeResult(request, conversion, totals, "cpu");
}

}  // namespace narrowcast::engine
