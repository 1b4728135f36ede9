#include "narrowcast/server/transport/frame_meter.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace narrowcast::server {
namespace {

// RFC 9113, section 6.
constexpr uint8_t kDataFrame = 0;
constexpr uint8_t kHeadersFrame = 1;
constexpr uint8_t kContinuationFrame = 9;
constexpr uint8_t kEndStream = 1;
constexpr uint8_t kEndHeaders = 4;
constexpr size_t kTypeOffset = 3;

// What gRPC can hold for a call that it has not handed to us, and for any other frame.
constexpr int64_t kUnseenCallBytes = int64_t{64} << 10;
constexpr int64_t kFrameBytes = 128;

// The same bytes, for which the account pays `extra_bytes` more until gRPC lets go of them.
grpc_slice Surcharged(grpc_slice slice, const std::shared_ptr<Budget::Account>& account,
                      int64_t extra_bytes) {
  struct Owner {
    grpc_slice slice;
    std::shared_ptr<Budget::Account> account;
    int64_t bytes;
  };
  auto* const owner = new Owner{slice, account, extra_bytes};
  account->ChargeBuffer(extra_bytes);
  const auto release = [](void* owned) {
    const std::unique_ptr<Owner> ended(static_cast<Owner*>(owned));
    grpc_slice_unref(ended->slice);
    ended->account->ChargeBuffer(-ended->bytes);
  };
  return grpc_slice_new_with_user_data(GRPC_SLICE_START_PTR(owner->slice),
                                       GRPC_SLICE_LENGTH(owner->slice), release, owner);
}

}  // namespace

absl::Status FrameMeter::Pass(grpc_slice_buffer& received, grpc_slice_buffer& into) {
  Tally tally;
  for (bool more = true; more && received.count > 0;) {
    grpc_slice slice = grpc_slice_buffer_take_first(&received);
    const size_t length = GRPC_SLICE_LENGTH(slice);
    const size_t taken =
        Scan({reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), length}, tally);
    more = taken == length;
    if (!more) grpc_slice_buffer_undo_take_first(&received, grpc_slice_split_tail(&slice, taken));
    // The slices for frames of any usual length fit what each call and buffer is charged anyway.
    const int64_t extra_bytes = std::exchange(tally.data_frames, 0) * kFrameBytes;
    const bool crowded = std::cmp_greater(extra_bytes, taken / 8 + kFrameBytes);
    grpc_slice_buffer_add(&into, crowded ? Surcharged(slice, account_, extra_bytes) : slice);
  }
  if (!tally.unfinished.empty()) account_->NoteUnfinishedRequest(tally.unfinished.back().number);
  if (tally.largest_headers > 0) account_->NoteHeaderBytes(tally.largest_headers);

  const absl::MutexLock lock(mutex_);
  answer_bytes_.front() += tally.answer_bytes;
  unfinished_header_bytes_ = in_headers_ ? kUnseenCallBytes : 0;
  Recharge();
  return tally.status;
}

size_t FrameMeter::Scan(std::string_view bytes, Tally& tally) {
  size_t at = std::min(bytes.size(), preface_left_.size());
  is_http2_ = is_http2_ && preface_left_.starts_with(bytes.substr(0, at));
  preface_left_.remove_prefix(at);
  if (!is_http2_) return bytes.size();
  while (at < bytes.size()) {
    const std::string_view rest = bytes.substr(at);
    if (frame_start_size_ < frame_start_.size()) {
      const bool may_open_call = rest.size() <= kTypeOffset || rest[kTypeOffset] == kHeadersFrame;
      if (frame_start_size_ == 0 && may_open_call && tally.new_calls == kMostNewCalls) break;
      const size_t copied = rest.copy(reinterpret_cast<char*>(&frame_start_[frame_start_size_]),
                                      frame_start_.size() - frame_start_size_);
      at += copied;
      frame_start_size_ += copied;
      if (frame_start_size_ < frame_start_.size()) break;
      BeginFrame(tally);
    }
    const size_t skipped = std::min(payload_left_, bytes.size() - at);
    at += skipped;
    payload_left_ -= skipped;
    if (payload_left_ == 0) EndFrame(tally);
  }
  return at;
}

void FrameMeter::BeginFrame(Tally& tally) {
  const auto number = [&](size_t first, size_t end) {
    return std::accumulate(frame_start_.begin() + first, frame_start_.begin() + end, uint32_t{0},
                           [](uint32_t high, uint8_t low) { return high << 8U | low; });
  };
  frame_ = {.length = number(0, kTypeOffset),
            .type = frame_start_[kTypeOffset],
            .flags = frame_start_[4],
            .stream = number(5, 9) & uint32_t{INT32_MAX}};
  payload_left_ = frame_.length;
  if (frame_.type == kDataFrame) {
    ++tally.data_frames;
    return;
  }
  tally.answer_bytes += frame_.type == kHeadersFrame ? kUnseenCallBytes : kFrameBytes;
  if (frame_.type == kHeadersFrame) {
    // gRPC would keep them for as long as the call, and never show them to it.
    if (frame_.stream <= std::exchange(last_stream_, frame_.stream)) {
      tally.status = absl::InvalidArgumentError("the client sent trailers, which gRPC forbids");
    }
    ++tally.new_calls;
    tally.unfinished.push_back({.stream = frame_.stream, .number = ++calls_});
    header_bytes_ = 0;
    in_headers_ = true;
  }
  if (in_headers_) header_bytes_ += frame_.length;
}

void FrameMeter::EndFrame(Tally& tally) {
  frame_start_size_ = 0;
  const bool has_headers = frame_.type == kHeadersFrame || frame_.type == kContinuationFrame;
  if (has_headers && (frame_.flags & kEndHeaders) != 0) {
    in_headers_ = false;
    tally.largest_headers = std::max(tally.largest_headers, header_bytes_);
  }
  if (frame_.type == kDataFrame && (frame_.flags & kEndStream) != 0) {
    auto* const call = std::ranges::find(tally.unfinished, frame_.stream, &NewCall::stream);
    if (call != tally.unfinished.end()) tally.unfinished.erase(call);
  }
}

void FrameMeter::NoteWriteBlocked() {
  const absl::MutexLock lock(mutex_);
  write_blocked_ = true;
  Recharge();
}

void FrameMeter::NoteWriteEnded() {
  const absl::MutexLock lock(mutex_);
  write_blocked_ = false;
  answer_bytes_ = {0, answer_bytes_[0], answer_bytes_[1]};
  Recharge();
}

void FrameMeter::Recharge() {
  const int64_t answers = std::reduce(answer_bytes_.begin(), answer_bytes_.end());
  const int64_t bytes = unfinished_header_bytes_ + (write_blocked_ ? answers : 0);
  if (bytes != charged_bytes_) account_->ChargeBuffer(bytes - std::exchange(charged_bytes_, bytes));
}

}  // namespace narrowcast::server
