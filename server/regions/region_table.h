// The memory that clients have lent the server, by handle. Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "narrowcast/engine/devices/device.h"
#include "narrowcast/server/descriptor.h"
#include "narrowcast/server/regions/file_mapping.h"

namespace narrowcast::server {

class RegionTable;

// Work that uses a region holds a reference to it, so it stays mapped until that work has ended.
class Region {
 public:
  explicit Region(RegionTable& table) : table_(table) {}
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  const std::string& handle() const { return handle_; }
  const engine::SharedMemory& memory() const { return *memory_; }
  absl::Status CheckIntact() const;
  // Calls `then` once no work holds the region. Only the call that shared it may ask, and only
  // once.
  void AfterLastUse(absl::AnyInvocable<void()> then) const { after_last_use_ = std::move(then); }

 private:
  friend class RegionTable;

  RegionTable& table_;
  std::string handle_;
  int64_t charged_bytes_ = -1;  // Until it counts against the limits.
  std::unique_ptr<FileMapping> file_;
  std::unique_ptr<engine::SharedMemory> memory_;
  mutable absl::AnyInvocable<void()> after_last_use_;
};

class RegionTable {
 public:
  struct Usage {
    int64_t regions = 0;
    int64_t bytes = 0;
  };

  explicit RegionTable(Usage limit) : limit_(limit) {}
  RegionTable(const RegionTable&) = delete;
  RegionTable& operator=(const RegionTable&) = delete;

  // Turns regions on. Call it before any other thread has the table.
  absl::Status OpenDirectory(const std::string& path);
  // Absolute, or empty if regions are off.
  const std::string& directory() const { return path_; }

  absl::StatusOr<std::shared_ptr<const Region>> ShareFile(const std::string& name,
                                                          const engine::Device& device);
  absl::StatusOr<std::shared_ptr<const Region>> ShareCuda(std::string_view ipc_handle,
                                                          const engine::Device& device);
  void Release(const std::string& handle);
  // Those of clients that have died. See proto/region_files.h.
  void RemoveAbandonedFiles() const;

  // Null if the handle is unknown or released.
  std::shared_ptr<const Region> Find(const std::string& handle) const;
  Usage usage() const;

 private:
  friend class Region;

  absl::Status Charge(Region& region, int64_t bytes);
  void Refund(const Region& region);
  absl::StatusOr<std::shared_ptr<const Region>> Publish(std::shared_ptr<Region> region);

  const Usage limit_;
  std::string path_;
  Descriptor directory_{-1};

  mutable absl::Mutex mutex_;
  Usage usage_ ABSL_GUARDED_BY(mutex_);
  std::set<std::pair<uint64_t, uint64_t>> files_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::weak_ptr<const Region>> regions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace narrowcast::server
