#include "narrowcast/server/regions/region_table.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/region_files.h"

namespace narrowcast::server {

Region::~Region() {
  memory_.reset();
  if (charged_bytes_ >= 0) table_.Refund(*this);
  if (after_last_use_) after_last_use_();
}

absl::Status Region::CheckIntact() const {
  if (file_ == nullptr || file_->intact()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a region's file was truncated, or its file system is full; share a new region");
}

absl::Status RegionTable::OpenDirectory(const std::string& path) {
  directory_ = Descriptor(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory_.valid()) {
    return absl::ErrnoToStatus(
        errno, absl::StrCat("cannot open --region_dir '", absl::Utf8SafeCHexEscape(path), "'"));
  }
  std::error_code ignored;
  path_ = std::filesystem::absolute(path, ignored);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Region>> RegionTable::ShareFile(const std::string& name,
                                                                     const engine::Device& device) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<FileMapping> file,
                        FileMapping::Open(directory_.get(), name));
  auto region = std::make_shared<Region>(*this);
  region->file_ = std::move(file);
  const int64_t size = region->file_->size();
  ABSL_RETURN_IF_ERROR(Charge(*region, size));
  ABSL_ASSIGN_OR_RETURN(uint8_t* const data, region->file_->Map());
  ABSL_ASSIGN_OR_RETURN(region->memory_, device.ShareHostMemory(data, size));
  return Publish(std::move(region));
}

absl::StatusOr<std::shared_ptr<const Region>> RegionTable::ShareCuda(std::string_view ipc_handle,
                                                                     const engine::Device& device) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<engine::SharedMemory> memory,
                        device.OpenIpcMemory(ipc_handle));
  auto region = std::make_shared<Region>(*this);
  region->memory_ = std::move(memory);
  ABSL_RETURN_IF_ERROR(Charge(*region, region->memory_->view().size));
  return Publish(std::move(region));
}

absl::Status RegionTable::Charge(Region& region, int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (usage_.regions >= limit_.regions) {
    return absl::ResourceExhaustedError(absl::StrCat(
        usage_.regions, " regions are shared, which is all that --max_regions allows"));
  }
  if (bytes > limit_.bytes - usage_.bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the region has ", bytes, " bytes and others have ", usage_.bytes,
                     ", but --max_region_bytes is ", FormatByteCount(limit_.bytes)));
  }
  // So that knowing a file's name is not enough to reach another client's memory.
  if (region.file_ != nullptr && !files_.insert(region.file_->identity()).second) {
    return absl::AlreadyExistsError("the file is already shared");
  }
  region.charged_bytes_ = bytes;
  ++usage_.regions;
  usage_.bytes += bytes;
  return absl::OkStatus();
}

void RegionTable::Refund(const Region& region) {
  const absl::MutexLock lock(mutex_);
  --usage_.regions;
  usage_.bytes -= region.charged_bytes_;
  if (region.file_ != nullptr) files_.erase(region.file_->identity());
}

absl::StatusOr<std::shared_ptr<const Region>> RegionTable::Publish(std::shared_ptr<Region> region) {
  constexpr ssize_t kHandleBytes = 16;
  region->handle_.resize(kHandleBytes);
  if (getrandom(region->handle_.data(), kHandleBytes, 0) != kHandleBytes) {
    return absl::ErrnoToStatus(errno, "no random bytes for a handle");
  }
  const absl::MutexLock lock(mutex_);
  regions_[region->handle_] = region;
  return region;
}

void RegionTable::Release(const std::string& handle) {
  const absl::MutexLock lock(mutex_);
  regions_.erase(handle);
}

void RegionTable::RemoveAbandonedFiles() const {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.ends_with(wire::kLockedFileSuffix)) continue;
    const Descriptor file(openat(directory_.get(), name.c_str(),
                                 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    struct stat status{};
    if (fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
        flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      unlinkat(directory_.get(), name.c_str(), 0);
    }
  }
}

std::shared_ptr<const Region> RegionTable::Find(const std::string& handle) const {
  const absl::MutexLock lock(mutex_);
  const auto found = regions_.find(handle);
  return found == regions_.end() ? nullptr : found->second.lock();
}

RegionTable::Usage RegionTable::usage() const {
  const absl::MutexLock lock(mutex_);
  return usage_;
}

}  // namespace narrowcast::server
