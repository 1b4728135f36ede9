// Follows the HTTP/2 frames that a client sends, and charges its account for what they make gRPC
// hold where no call of ours would see it. It reads only the nine bytes that start each frame.
//
//  - A few bytes can open a call that takes 100 KiB, and a call is charged only once gRPC has
//    started it. So gRPC is given a few new calls at a time.
//  - gRPC answers pings and malformed calls by itself, and holds those answers, and the calls, for
//    as long as the client does not read.
//  - It keeps a slice for each frame of a message, however short that is.
//
// One thread at a time may call Pass, while another reports on writes.
#pragma once

#include <grpc/slice_buffer.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/server/admission/budget.h"

namespace narrowcast::server {

class FrameMeter {
 public:
  static constexpr int kMostNewCalls = 32;

  explicit FrameMeter(std::shared_ptr<Budget::Account> account) : account_(std::move(account)) {}
  ~FrameMeter() { account_->ChargeBuffer(-charged_bytes_); }
  FrameMeter(const FrameMeter&) = delete;
  FrameMeter& operator=(const FrameMeter&) = delete;

  // Moves what was received to gRPC's buffer, but for whatever follows kMostNewCalls new calls.
  // After an error the connection must be closed.
  absl::Status Pass(grpc_slice_buffer& received, grpc_slice_buffer& into);

  void NoteWriteBlocked();
  void NoteWriteEnded();

 private:
  struct Frame {
    uint32_t length = 0;
    uint8_t type = 0;
    uint8_t flags = 0;
    uint32_t stream = 0;
  };
  struct NewCall {
    uint32_t stream = 0;
    int64_t number = 0;  // The connection's first is 1.
  };
  // What one Pass has seen.
  struct Tally {
    int new_calls = 0;
    absl::InlinedVector<NewCall, kMostNewCalls> unfinished;  // Of those, whose request goes on.
    int64_t largest_headers = 0;
    int64_t answer_bytes = 0;
    int64_t data_frames = 0;  // In the present slice.
    absl::Status status;
  };

  // Returns how many of the bytes may be passed on.
  size_t Scan(std::string_view bytes, Tally& tally);
  void BeginFrame(Tally& tally);
  void EndFrame(Tally& tally);
  void Recharge() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Budget::Account> account_;

  // gRPC closes a connection that does not start with this, so then nothing is metered.
  std::string_view preface_left_ = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
  bool is_http2_ = true;
  std::array<uint8_t, 9> frame_start_{};
  size_t frame_start_size_ = 0;
  Frame frame_;
  size_t payload_left_ = 0;
  uint32_t last_stream_ = 0;
  int64_t calls_ = 0;
  int64_t header_bytes_ = 0;  // Of the last call.
  bool in_headers_ = false;

  absl::Mutex mutex_;
  // For the frames since the last write ended, and before each of the last two did. gRPC has sent
  // its answer to a frame by the time that two more writes have ended.
  std::array<int64_t, 3> answer_bytes_ ABSL_GUARDED_BY(mutex_) = {};
  int64_t unfinished_header_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool write_blocked_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t charged_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace narrowcast::server
