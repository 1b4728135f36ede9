// Internal: the ShareRegion calls that keep a client's memory shared, and that are made again when
// a server has lost a region, as it does in a restart. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/client/cpp/channels.h"

namespace narrowcast::internal {

// One piece of memory, under one handle after another.
class RegionLease {
 public:
  explicit RegionLease(v1::ShareRegionRequest request) : request_(std::move(request)) {}
  ~RegionLease() { Close(); }
  RegionLease(const RegionLease&) = delete;
  RegionLease& operator=(const RegionLease&) = delete;

  // The latest handle, and the size.
  v1::ShareRegionResponse granted() const;
  // For good. Returns once the server has released the region.
  void Close();

 private:
  friend class RegionLeases;
  struct Rpc;

  absl::StatusOr<v1::ShareRegionResponse> Attempt(Channels& channels, const Retries& retries)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rpc_mutex_);
  void EndRpc() ABSL_EXCLUSIVE_LOCKS_REQUIRED(rpc_mutex_);

  const v1::ShareRegionRequest request_;

  absl::Mutex rpc_mutex_;  // Held while waiting for a server.
  std::shared_ptr<Rpc> rpc_ ABSL_GUARDED_BY(rpc_mutex_);
  bool closed_ ABSL_GUARDED_BY(rpc_mutex_) = false;

  mutable absl::Mutex mutex_;
  v1::ShareRegionResponse granted_ ABSL_GUARDED_BY(mutex_);
};

// One client's leases, by every handle that each has had. So a request that was built before a
// restart can still be sent after it.
class RegionLeases {
 public:
  explicit RegionLeases(Channels& channels) : channels_(channels) {}

  // Shares the memory, unless its handle is no longer `lost`. That is empty the first time.
  absl::Status Share(const std::shared_ptr<RegionLease>& lease, const std::string& lost,
                     Retries retries);

  bool NamesOldHandle(const v1::ConvertRequest& request) const;
  // These two give the request its regions' latest handles. The second is for a request that got
  // NOT_FOUND, and first shares them again. It returns whether any handle has changed.
  void Update(v1::ConvertRequest& request) const;
  absl::StatusOr<bool> Renew(v1::ConvertRequest& request, const Retries& retries);

 private:
  std::shared_ptr<RegionLease> Find(const std::string& handle) const;
  std::string Latest(const std::string& handle) const;

  Channels& channels_;
  std::atomic<bool> renewed_ = false;  // Until then, a call takes no lock here.
  mutable absl::Mutex mutex_;
  std::map<std::string, std::weak_ptr<RegionLease>> leases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::internal
