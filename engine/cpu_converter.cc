#include "narrowcast/engine/cpu_converter.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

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

// Runs the loops of one call. Once that is cancelled, they do nothing more.
class Loops {
 public:
  explicit Loops(const std::function<bool()>& goes_on) : goes_on_(goes_on) {}

  absl::Status Run(int64_t count, int threads, absl::FunctionRef<absl::Status(int64_t)> body) {
    return ParallelFor(count, threads, [&](int64_t index) {
      return IsCancelled() ? absl::CancelledError("the call was stopped") : body(index);
    });
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPause{100};

  bool IsCancelled() {
    if (!goes_on_ || std::this_thread::get_id() != caller_) return false;
    if (cancelled_ || Clock::now() < asked_ + kPause) return cancelled_;
    cancelled_ = !goes_on_();
    asked_ = Clock::now();
    return cancelled_;
  }

  const std::function<bool()>& goes_on_;
  const std::thread::id caller_ = std::this_thread::get_id();
  // Only the caller's thread uses these.
  Clock::time_point asked_ = Clock::now();
  bool cancelled_ = false;
};

}  // namespace

absl::StatusOr<Result> CpuConverter::Run(const Request& request, const Conversion& conversion,
                                         absl::Span<uint8_t> output) {
  ScaleStore scales;
  ABSL_RETURN_IF_ERROR(scales.Load(conversion, request.scaling));
  const auto most_threads = [this] { return threads_ > 0 ? threads_ : UsableCores(); };
  Loops loops(goes_on_);
  absl::Status factored;
  scales.FactorWideWindow([&](int64_t count, absl::FunctionRef<void(int64_t)> body) {
    factored.Update(loops.Run(count, most_threads(), [body](int64_t index) {
      body(index);
      return absl::OkStatus();
    }));
  });
  ABSL_RETURN_IF_ERROR(factored);
  Cutter cutter(scales.MakeTask(request, TensorBytes(request.input.data),
                                {output.data(), std::ssize(output)}));

  const ScaledCast& scaled = cutter.whole().scaled;
  const Cost cost = Cost::OnLane(cutter.whole(), CpuWorkPerElement(scaled));
  auto threads = static_cast<int>(cost.Of({.grid = scaled.grid}) / kWeightPerThread);
  const bool is_long = threads > 1;
  if (is_long) threads = std::min(threads, most_threads());
  // A search is cut even on one thread, so that a tile's factors stay in the cache.
  const bool searches = scaled.search.enabled();
  if (searches || threads > 1 || (is_long && goes_on_))
    cutter.Cut(cost, searches ? kTileWeight : kPieceWeight);

  ABSL_RETURN_IF_ERROR(cutter.MeasureAll(threads));
  const PieceList pieces = cutter.pieces();
  ABSL_RETURN_IF_ERROR(loops.Run(pieces.size(), threads, [&](int64_t index) -> absl::Status {
    PieceTask piece{.piece = pieces[index]};
    ABSL_RETURN_IF_ERROR(cutter.Prepare(piece));
    ABSL_RETURN_IF_ERROR(MakeCpuLane()->Run(std::array{&piece.task}).status());
    return cutter.Join(piece);
  }));
  ABSL_ASSIGN_OR_RETURN(const Totals totals, cutter.Finish());
  return scales.TakeResult(request, conversion, totals, "cpu");
}

}  // namespace narrowcast::engine
