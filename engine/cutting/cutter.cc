#include "narrowcast/engine/cutting/cutter.h"

#include <algorithm>
#include <utility>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/parallel_for.h"
#include "narrowcast/kernels/bit_copy.h"
#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

using internal::ByteWindow;
using internal::PieceLimit;

ByteWindow WindowOf(DataType type, const Piece& piece) {
  return {FormatOf(type).bits, piece.first_element, piece.grid.elements};
}

}  // namespace

Cutter::Cutter(Task whole)
    : whole_(std::move(whole)), convert_limit_(whole_.scaled.grid.elements) {}

void Cutter::Cut(const Cost& cost, int64_t room, std::optional<int64_t> room_in_place) {
  const ScaledCast& scaled = whole_.scaled;
  const BlockGrid& grid = scaled.grid;
  if (grid.elements == 0) return;
  convert_limit_ = measure_limit_ = PieceLimit(grid, cost.per_element, cost.per_block, room);
  if (scaled.search.enabled()) {
    tiling_.emplace(scaled, cost, room);
  } else if (room_in_place) {
    convert_limit_ = std::min(PieceLimit(grid, cost.per_element, 0, *room_in_place),
                              PieceLimit(grid, 0, cost.per_block, room));
  }
  if (scaled.rule == ScaleRule::kGiven || PieceAt(0).grid.elements == grid.elements) return;
  const bool splits_blocks = !tiling_ && !internal::PiecesHoldWholeBlocks(grid, convert_limit_);
  measuring_ = splits_blocks || internal::ComputesGlobalScale(scaled);
  if (measuring_)
    measurement_.emplace(scaled.cast.from, scaled.rule, splits_blocks ? grid.blocks : 0);
}

bool Cutter::IsLast(const Piece& piece) const {
  return piece.first_element + piece.grid.elements == whole_.scaled.grid.elements;
}

// Packed input that starts inside a byte is copied, so that it starts on one.
absl::StatusOr<TensorBytes> Cutter::InputOf(const Piece& piece) const {
  const DataType type = whole_.scaled.cast.from;
  const ByteWindow window = WindowOf(type, piece);
  TensorBytes input = whole_.input.Subrange(window.offset, window.size);
  if (window.lead_bits == 0) return input;
  std::vector<uint8_t> scratch;
  ABSL_ASSIGN_OR_RETURN(const uint8_t* const bytes, input.Flat(scratch));
  const int64_t size = ByteSize(type, piece.grid.elements);
  Buffer shifted = Allocate(size);
  internal::ExtractBits(window, bytes, shifted.get());
  return TensorBytes(ToCord(std::move(shifted), size));
}

absl::Status Cutter::Measure(const Piece& piece) {
  const absl::StatusOr<TensorBytes> input = InputOf(piece);
  std::vector<uint8_t> scratch;
  const absl::StatusOr<const uint8_t*> bytes = input.ok() ? input->Flat(scratch) : input.status();
  if (bytes.ok()) measurement_->Add(piece, *bytes);
  return bytes.status();
}

void Cutter::FinishMeasuring() {
  ScaledCast& scaled = whole_.scaled;
  if (internal::ComputesGlobalScale(scaled)) {
    *whole_.scales.global_scale = internal::GlobalScaleOf(measurement_->tensor_range());
    scaled.global_scale_given = true;
  }
  if (measurement_->measures_blocks()) {
    whole_.origin = {scaled.rule, measurement_->block_ranges()};
    cpu::internal::ComputeScales(scaled, whole_.origin.ranges, whole_.scales);
    scaled.rule = ScaleRule::kGiven;
  }
  measuring_ = false;
}

absl::Status Cutter::MeasureAll(int threads) {
  if (!measuring_) return absl::OkStatus();
  const PieceList list = pieces();
  ABSL_RETURN_IF_ERROR(
      ParallelFor(list.size(), threads, [&](int64_t index) { return Measure(list[index]); }));
  FinishMeasuring();
  return absl::OkStatus();
}

absl::Status Cutter::Prepare(PieceTask& prepared) const {
  PrepareResults(prepared);
  ABSL_ASSIGN_OR_RETURN(prepared.task.input, prepared.tile_copy ? prepared.tile_copy->GatherInput()
                                                                : InputOf(prepared.piece));
  return absl::OkStatus();
}

void Cutter::PrepareResults(PieceTask& prepared) const {
  const Piece& piece = prepared.piece;
  Task& task = prepared.task;
  task.scaled = whole_.scaled;
  task.scaled.cast.first_index += piece.first_element;
  task.scaled.grid = piece.grid;
  task.factor = whole_.factor;
  task.report_error = whole_.report_error;
  if (whole_.has_scales()) {
    task.scales = cpu::internal::ScalesFrom(whole_.scaled, whole_.scales, piece.first_block);
  } else {
    task.scaled.grid.blocks = 0;
  }
  if (whole_.origin.ranges != nullptr) {
    task.origin = {whole_.origin.rule, whole_.origin.ranges + piece.first_block};
  }

  if (tiling_ && piece.columns < whole_.scaled.search.columns) {
    const Tile tile = tiling_->TileAt(piece.first_element);
    task.scaled.search.columns = tile.columns;
    task.scales.importance += tile.column * task.scaled.search.window;
    prepared.tile_copy = std::make_unique<TileCopy>(whole_, tile, task);
    return;
  }
  const DataType to = whole_.scaled.cast.to;
  const ByteWindow window = WindowOf(to, piece);
  task.output = whole_.output.Subrange(window.offset, window.size);
  if (window.lead_bits != 0 || !(window.ends_on_byte() || IsLast(piece))) {
    prepared.shifted_output.resize(ByteSize(to, piece.grid.elements));
    task.output = {prepared.shifted_output.data(), std::ssize(prepared.shifted_output)};
  }
}

absl::Status Cutter::Join(const PieceTask& done) {
  const Task& task = done.task;
  totals_.AddCounts(task.counts);
  if (BreaksErrorRule(task.scaled.cast, task.counts)) return FindRangeError(task);
  if (task.error) {
    totals_.AddError(done.piece.first_element, *task.error);
  } else if (task.report_error) {
    totals_.AddError(task.error_sums);
  }
  if (done.tile_copy) return done.tile_copy->ScatterResults();
  return done.shifted_output.empty() ? absl::OkStatus() : DepositShifted(done);
}

absl::Status Cutter::DepositShifted(const PieceTask& done) {
  const ByteWindow window = WindowOf(whole_.scaled.cast.to, done.piece);
  const TensorBytes target = whole_.output.Subrange(window.offset, window.size);
  std::vector<uint8_t> bytes(window.size);
  const absl::MutexLock lock(mutex_);  // A neighbour shares the first or the last byte.
  ABSL_RETURN_IF_ERROR(target.CopyTo(bytes.data()));
  internal::DepositBits(window, IsLast(done.piece), done.shifted_output.data(), bytes.data());
  return target.CopyFrom(bytes.data());
}

absl::Status Cutter::FindRangeError(const Task& task) {
  std::vector<uint8_t> scratch;
  ABSL_ASSIGN_OR_RETURN(const uint8_t* const input, task.input.Flat(scratch));
  absl::Status error =
      task.has_scales()
          ? cpu::internal::FindScaledRangeError(task.scaled, input, task.scales)
          : cpu::internal::FindRangeError(task.scaled.cast, input, task.scaled.grid.elements);
  if (error.ok()) error = absl::OutOfRangeError("an input element overflowed, and then changed");
  const absl::MutexLock lock(mutex_);
  if (range_error_.ok() || task.scaled.cast.first_index < range_error_piece_) {
    range_error_ = std::move(error);
    range_error_piece_ = task.scaled.cast.first_index;
  }
  return absl::OkStatus();
}

absl::StatusOr<Totals> Cutter::Finish() {
  // A tensor with no elements has no pieces, but its blocks, if it has any, still get scales.
  if (whole_.scaled.grid.elements == 0 && whole_.scaled.rule != ScaleRule::kGiven) {
    cpu::internal::ConvertScaled(whole_.scaled, nullptr, nullptr, whole_.scales);
  }
  const absl::MutexLock lock(mutex_);
  if (!range_error_.ok()) return range_error_;
  return totals_.Take(whole_.report_error);
}

}  // namespace narrowcast::engine
