// One ConvertRequest, from its bytes on the wire to its reply's. It owns all the memory that its
// job uses. Its steps are taken in order, by one thread at a time.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <optional>

#include "narrowcast/engine/scale_store.h"
#include "narrowcast/server/rpc/backend.h"
#include "narrowcast/server/rpc/codec.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::server {

// How a call reached the server.
struct Route {
  bool streamed = false;
  bool local = false;  // Over a Unix socket.
};

// OK if a call by this route may share or use regions.
absl::Status CheckRegionsOffered(const Backend& backend, bool local);

class Exchange {
 public:
  Exchange(Backend& backend, std::shared_ptr<Peer> peer, Route route)
      : backend_(backend), route_(route), claim_(std::move(peer)) {}

  Budget::Claim& claim() { return claim_; }
  // Where the request is read to, and the reply is written from.
  grpc::ByteBuffer& message() { return message_; }

  // Once the request has been read.
  void NoteArrival();
  bool compressed() const { return IsCompressed(message_); }
  absl::Status Inflate();
  // The bytes of the request that lie in receive buffers.
  int64_t received_bytes() const { return received_bytes_; }
  // Whether the next of Inflate and MakeJob takes too long for a thread that serves sockets.
  bool is_slow_to_prepare() const;

  // Parses and checks the request. Returns the memory that it needs, of which it has taken none.
  absl::StatusOr<int64_t> Accept();
  int64_t needed_bytes() const { return needed_bytes_; }
  // Once that memory has been granted.
  absl::StatusOr<std::shared_ptr<engine::Job>> MakeJob(engine::Job::Done done);
  // Which the job is for.
  engine::Batcher& batcher() const {
    return has_wide_window() ? backend_.long_jobs : backend_.batcher;
  }
  // Returns the memory that the reply holds.
  absl::StatusOr<int64_t> WriteReply(const engine::JobResult& result);

  // For the metrics. It has no code yet.
  const RequestRecord& record() const { return record_; }

 private:
  struct Span {
    std::shared_ptr<const Region> region;
    engine::TensorBytes bytes;
  };

  bool has_wide_window() const { return internal::HasWideWindow(conversion_.scaled.search); }
  absl::Status Find(const v1::RegionSpan& wanted, std::string_view field, DataType type,
                    Span& span) const;
  absl::Status Read(const v1::ConvertRequest& message);
  absl::Status FindRegions(const v1::ConvertRequest& message);
  absl::Status CheckIntact() const;
  absl::Status CheckSize(std::string_view what, int64_t bytes) const;
  int64_t InlineOutputBytes() const;

  Backend& backend_;
  const Route route_;
  Budget::Claim claim_;  // Before the memory that it stands for, so that it is freed after.
  absl::Time started_ = absl::Now();
  RequestRecord record_;
  int64_t received_bytes_ = 0;
  int64_t needed_bytes_ = 0;
  grpc::ByteBuffer message_;
  engine::Request request_;
  engine::Conversion conversion_;
  engine::ScaleStore scales_;
  std::optional<v1::RegionSpan> output_region_;
  engine::Buffer output_;
  Span input_span_;
  Span output_span_;
};

}  // namespace narrowcast::server
