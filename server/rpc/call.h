// One RPC of any method, from its headers to its end.
//
// Every method is served as a stream of raw messages. gRPC's typed and built-in services read,
// inflate and parse a request before any handler runs, so nothing could count or bound their
// memory. Clients see ordinary calls.
//
// A call is charged to its connection, has a request id, notices a client that stalls, and logs one
// line if it fails. It is open, then finished once its status has been handed to gRPC, and then
// done once gRPC has let go of it. The CallSet keeps it alive until then, and work in progress may
// keep it longer.
//
// gRPC runs no reaction inside a Start call, so those are made under the lock. The budget and the
// batcher do call back at once, so they are never called under it.
#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "narrowcast/server/admission/peers.h"
#include "narrowcast/server/log/log.h"

namespace narrowcast::server {

struct Backend;
struct CallShard;

// Which transfers have taken too long, and what their calls are told.
struct Stall {
  absl::Time cutoff;  // They began before this.
  absl::StatusCode code{};
  std::string reason;  // Completes "no whole request arrived".
};

class Call : public grpc::ServerGenericBidiReactor, public std::enable_shared_from_this<Call> {
 public:
  Call(Backend& backend, grpc::GenericCallbackServerContext& context);
  ~Call() override;

  // Hands it to the server, and starts it unless there is no room for another call.
  Call* Open();

  // These may be called on any thread, and after the call is done.
  virtual void End(const absl::Status& status);
  void EndIfStalled(const Stall& stall);
  // The server can convert no more. Health checks and the like go on.
  virtual void OnServiceEnd(const absl::Status& /*status*/) {}
  // The server is shutting down, so a stream should finish what it has and take no more.
  virtual void WindDown() {}
  virtual void OnHealthChange() {}

  // Whether a shutdown waits for it.
  virtual bool is_conversion() const { return false; }
  const Peer& peer() const { return *peer_; }

 protected:
  virtual void Start() = 0;
  // The reactions to a read and a write. They are not called once the call is finished.
  virtual void OnRequest(bool ok) = 0;
  virtual void OnReplySent() {}
  // Just before it leaves the CallSet.
  virtual void CleanUp() {}
  virtual void OnFailure(const absl::Status& /*status*/) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}
  virtual bool WasSlow() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return false; }
  virtual void Describe(LogFields& /*fields*/) const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {}

  // A client may stay idle between the requests of an untimed read.
  enum class Timing : uint8_t { kTimed, kUntimed };
  // These do nothing once the call is finished. The buffer must live until the call is done.
  void Read(grpc::ByteBuffer& request, Timing timing) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Write(const grpc::ByteBuffer& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WriteLast(const grpc::ByteBuffer& reply) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishWith(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // OnReplySent must call this. Until then, writing() keeps other threads from starting a write.
  void EndWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { writing_since_ = absl::InfiniteFuture(); }

  bool finished() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return finished_; }
  bool writing() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return writing_since_ != absl::InfiniteFuture();
  }
  // Whether the client had sent all that it will by the time that the call began.
  bool arrived_whole() const { return admission_.arrived_whole; }
  // For a read that failed. gRPC has chosen the status already, if the request was too large.
  absl::Status NoRequest() const;
  // Whether it came over a Unix socket. Only until the call is done.
  bool IsLocal() const;

  template <typename Derived>
  std::shared_ptr<Derived> Self() {
    return std::static_pointer_cast<Derived>(shared_from_this());
  }

  Backend& backend_;
  const std::shared_ptr<Peer> peer_;
  mutable absl::Mutex mutex_;

 private:
  friend class CallSet;

  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void OnCancel() final;
  void OnDone() final;

  absl::Status Cancellation(std::string_view message) const;
  std::string PeerAddress() const;
  void LogEnd() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  grpc::GenericCallbackServerContext& context_;  // Until done_.
  const absl::Time opened_ = absl::Now();
  const absl::Time deadline_;
  const std::string request_id_;
  const int64_t charged_bytes_;
  const Budget::Account::NewCall admission_;
  CallShard* shard_ = nullptr;

  absl::Time reading_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  absl::Time writing_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);  // The first failure, even one after the status.
  bool stalled_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace narrowcast::server
