#include "narrowcast/client/cpp/cutter.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "narrowcast/kernels/bit_copy.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/resolve_scaled.h"
#include "narrowcast/wire/status.h"

namespace narrowcast::internal {
namespace {

using Kind = wire::Conversion::Kind;

v1::Tensor FlatTensor(DataType type, const void* data, int64_t count) {
  const std::string_view bytes(static_cast<const char*>(data), ByteSize(type, count));
  return MakeTensor(type, {count}, absl::Cord(bytes));
}

const uint8_t* Flatten(absl::Cord& cord) {
  return reinterpret_cast<const uint8_t*>(cord.Flatten().data());
}

}  // namespace

absl::Status CheckReplySize(const v1::Tensor& tensor, int64_t bytes) {
  if (std::cmp_equal(tensor.data().size(), bytes)) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("the server sent ", tensor.data().size(), " bytes in place of ", bytes));
}

Cutter::Cutter(v1::ConvertRequest request, wire::Conversion conversion, int64_t piece_bytes,
               uint8_t* output)
    : request_(std::move(request)), conversion_(std::move(conversion)), output_(output) {
  // The most that a block takes in a request and its reply: a range, a scale and a zero point.
  constexpr int64_t kBlockBytes = 16;
  const Cast& cast = conversion_.cast();
  limit_ =
      SliceLimit(conversion_.scaled.grid, (FormatOf(cast.from).bits + FormatOf(cast.to).bits) / 8.0,
                 conversion_.kind == Kind::kCast ? 0 : kBlockBytes, piece_bytes - 2 * kBlockBytes);
  for (int64_t first = 0; first < conversion_.elements();) {
    starts_.push_back(first);
    first += SliceOf(pieces() - 1).grid.elements;
  }
  errors_.resize(request_.report_error() ? pieces() : 0);
}

Slice Cutter::SliceOf(int64_t piece) const {
  return NextSlice(conversion_.scaled.grid, starts_[piece], limit_);
}

absl::Cord Cutter::InputOf(const Slice& slice) const {
  const DataType type = conversion_.cast().from;
  const ByteWindow window(FormatOf(type).bits, slice.first_element, slice.grid.elements);
  absl::Cord bytes = request_.input().data().Subcord(window.offset, window.size);
  if (window.lead_bits == 0) return bytes;
  const int64_t size = ByteSize(type, slice.grid.elements);
  wire::Buffer shifted = wire::Allocate(size);
  ExtractBits(window, Flatten(bytes), shifted.get());
  return wire::ToCord(std::move(shifted), size);
}

absl::Status Cutter::Prepare() {
  const ScaledCast& scaled = conversion_.scaled;
  const bool computes = scaled.rule != ScaleRule::kGiven && !conversion_.has_ranges;
  if (computes && pieces() > 1 && !SlicesHoldWholeBlocks(scaled.grid, limit_)) {
    std::vector<Range> ranges = Measure(true);
    for (Range& range : ranges) range.below |= ~kMagnitudeBits;  // Now its lowest value.
    *request_.mutable_quantize()->mutable_range() =
        FlatTensor(DataType::kFloat32, ranges.data(), 2 * std::ssize(ranges));
    conversion_.has_ranges = true;
  }
  NARROWCAST_RETURN_IF_ERROR(scales_.Load(conversion_, wire::ScalingOf(request_)));
  if (ComputesGlobalScale(scales_.scaled())) {
    *scales_.pointers().global_scale = GlobalScaleOf(Measure(false).front());
  }
  return absl::OkStatus();
}

// Each block's range, or else the one of the whole tensor.
std::vector<Range> Cutter::Measure(bool blocks) const {
  constexpr int64_t kMostThreads = 8;  // More do not read memory any faster.
  std::vector<Range> ranges(blocks ? conversion_.scaled.grid.blocks : 1);
  absl::Mutex mutex;
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t piece = next++; piece < pieces(); piece = next++) {
      const Slice slice = SliceOf(piece);
      absl::Cord input = InputOf(slice);
      ScaledCast part = conversion_.scaled;
      part.grid = slice.grid;
      std::vector<Range> found(blocks ? slice.grid.blocks : 0);
      if (blocks) {
        cpu::internal::MeasureRanges(part, Flatten(input), found.data());
      } else {
        found = {cpu::internal::MeasureTensor(part, Flatten(input))};
      }
      const absl::MutexLock lock(mutex);
      Range* into = &ranges[blocks ? slice.first_block : 0];
      for (const Range& range : found) (into++)->Merge(range);
    }
  };
  std::vector<std::jthread> threads(std::min(pieces(), kMostThreads));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  return ranges;
}

v1::ConvertRequest Cutter::Request(int64_t piece) {
  const Slice slice = SliceOf(piece);
  v1::ConvertRequest request;
  *request.mutable_input() = MakeTensor(
      conversion_.cast().from, ShapeView(slice.grid.extent).first(slice.grid.rank), InputOf(slice));
  request.set_output_dtype(request_.output_dtype());
  request.set_rounding(request_.rounding());
  request.set_overflow(request_.overflow());
  request.set_report_error(request_.report_error());
  request.set_first_index(request_.first_index() + slice.first_element);
  if (request_.has_quantize()) CutScaling(slice, *request.mutable_quantize());
  if (request_.has_dequantize()) CutScaling(slice, *request.mutable_dequantize());
  return request;
}

void Cutter::CutScaling(const Slice& slice, v1::Scaling& scaling) {
  const ScaledCast& scaled = conversion_.scaled;
  const Scales scales = cpu::internal::ScalesFrom(scaled, scales_.pointers(), slice.first_block);
  const int64_t blocks = slice.grid.blocks;
  scaling.mutable_block_shape()->Assign(slice.grid.block.begin(),
                                        slice.grid.block.begin() + slice.grid.rank);
  scaling.set_rule(ToProto(scaled.rule));
  scaling.set_scale_dtype(ToProto(scaled.scale_type));
  if (scales.global_scale != nullptr) {
    *scaling.mutable_global_scale() = FlatTensor(DataType::kFloat32, scales.global_scale, 1);
  }
  if (conversion_.has_ranges) {
    const absl::Cord& ranges = request_.quantize().range().data();
    *scaling.mutable_range() =
        MakeTensor(DataType::kFloat32, {2 * blocks},
                   ranges.Subcord(slice.first_block * sizeof(Range), blocks * sizeof(Range)));
  }
  if (scaled.rule != ScaleRule::kGiven) return;
  *scaling.mutable_scale() = FlatTensor(scaled.scale_type, scales.scale, blocks);
  if (scales.zero_point != nullptr) {
    *scaling.mutable_zero_point() = FlatTensor(DataType::kInt32, scales.zero_point, blocks);
  }
}

absl::Status Cutter::Absorb(int64_t piece, const v1::ConvertResponse& response) {
  const Slice slice = SliceOf(piece);
  const DataType type = conversion_.cast().to;
  NARROWCAST_RETURN_IF_ERROR(
      CheckReplySize(response.output(), ByteSize(type, slice.grid.elements)));
  if (scales_.scaled().rule != ScaleRule::kGiven) {
    NARROWCAST_RETURN_IF_ERROR(AbsorbScales(slice, response.scaling()));
  }
  const ByteWindow window(FormatOf(type).bits, slice.first_element, slice.grid.elements);
  const bool shares_a_byte = window.lead_bits != 0 || !window.ends_on_byte();
  if (!shares_a_byte) wire::CopyFromCord(response.output().data(), output_ + window.offset);

  const absl::MutexLock lock(mutex_);
  if (shares_a_byte) {
    absl::Cord data = response.output().data();
    DepositBits(window, piece == pieces() - 1, Flatten(data), output_ + window.offset);
  }
  counts_ += {.overflow = response.overflow_count(), .nan = response.nan_count()};
  for (const std::string_view name : absl::StrSplit(response.device(), ',')) devices_.emplace(name);
  if (request_.report_error()) errors_[piece] = wire::FromProto(response.error());
  return absl::OkStatus();
}

absl::Status Cutter::AbsorbScales(const Slice& slice, const v1::Scaling& scaling) {
  const ScaledCast& scaled = conversion_.scaled;
  const Scales scales = cpu::internal::ScalesFrom(scaled, scales_.pointers(), slice.first_block);
  const int64_t blocks = slice.grid.blocks;
  NARROWCAST_RETURN_IF_ERROR(CheckReplySize(scaling.scale(), ByteSize(scaled.scale_type, blocks)));
  wire::CopyFromCord(scaling.scale().data(), scales.scale);
  if (scales.zero_point == nullptr) return absl::OkStatus();
  NARROWCAST_RETURN_IF_ERROR(
      CheckReplySize(scaling.zero_point(), ByteSize(scaled.cast.to, blocks)));
  absl::Cord packed = scaling.zero_point().data();
  return cpu::Convert({scaled.cast.to, DataType::kInt32}, Flatten(packed), scales.zero_point,
                      blocks)
      .status();
}

v1::ConvertResponse Cutter::TakeResponse() {
  const absl::MutexLock lock(mutex_);
  v1::ConvertResponse response;
  *response.mutable_output() = MakeTensor(conversion_.cast().to, conversion_.shape, {});
  if (request_.has_quantize()) {
    *response.mutable_scaling() = scales_.TakeScaling(conversion_, request_.quantize());
  }
  response.set_overflow_count(counts_.overflow);
  response.set_nan_count(counts_.nan);
  response.set_device(absl::StrJoin(devices_, ","));
  QuantizationError total;  // Added in the pieces' order, so that it is the same on every run.
  for (const QuantizationError& error : errors_) total += error;
  if (request_.report_error()) *response.mutable_error() = wire::ToProto(total);
  return response;
}

}  // namespace narrowcast::internal
