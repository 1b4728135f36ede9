#include "narrowcast/client/cpp/shared_buffer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "narrowcast/client/cpp/region_leases.h"
#include "narrowcast/kernels/gpu_uuid.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/region_files.h"

namespace narrowcast {
namespace {

std::string RandomName() {
  std::random_device random;
  std::string name;
  for (int i = 0; i < 4; ++i) absl::StrAppend(&name, absl::Hex(random(), absl::kZeroPad8));
  return absl::StrCat(name, wire::kLockedFileSuffix);
}

}  // namespace

SharedBuffer::~SharedBuffer() {
  if (lease_ != nullptr) lease_->Close();
  if (creator_ == getpid()) unlink(path_.c_str());
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<std::unique_ptr<SharedBuffer>> SharedBuffer::Allocate(Client& client, int64_t size) {
  if (size < 1) return Invalid("size is ", size, ", but must be 1 or more");
  ABSL_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client.GetServerInfo());
  if (info.region_dir().empty()) {
    return absl::FailedPreconditionError(
        "shared memory needs a server that has a region_dir, on a Unix socket");
  }
  v1::ShareRegionRequest request;
  request.set_file_name(RandomName());
  const std::string path = absl::StrCat(info.region_dir(), "/", request.file_name());
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot create a file in " + info.region_dir());
  const absl::Cleanup close_file = [file] { close(file); };
  std::unique_ptr<SharedBuffer> buffer(new SharedBuffer);
  buffer->path_ = path;
  buffer->creator_ = getpid();
  if (flock(file, LOCK_EX) != 0) return absl::ErrnoToStatus(errno, "cannot lock the shared file");
  // A set-group-ID directory is how an operator lets a server of another user in.
  struct stat folder{};
  if (stat(info.region_dir().c_str(), &folder) == 0 && (folder.st_mode & S_ISGID) != 0) {
    fchmod(file, S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP);
  }
  // Takes the pages now, since a full file system would otherwise show as SIGBUS.
  if (const int error = posix_fallocate(file, 0, size); error != 0) {
    return absl::ErrnoToStatus(error,
                               absl::StrCat("cannot take ", size, " bytes in ", info.region_dir()));
  }
  void* const data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the shared file");
  buffer->data_ = static_cast<uint8_t*>(data);
  buffer->size_ = size;
  buffer->lease_ = std::make_shared<internal::RegionLease>(request);
  ABSL_RETURN_IF_ERROR(client.Share(buffer->lease_));
  return buffer;
}

absl::StatusOr<std::unique_ptr<SharedBuffer>> SharedBuffer::OfCudaMemory(
    Client& client, std::string_view ipc_handle, std::string_view device_uuid) {
  v1::ShareRegionRequest request;
  request.mutable_cuda()->set_ipc_handle(ipc_handle);
  request.mutable_cuda()->set_device_uuid(internal::GpuUuidText(device_uuid));
  std::unique_ptr<SharedBuffer> buffer(new SharedBuffer);
  buffer->lease_ = std::make_shared<internal::RegionLease>(request);
  ABSL_RETURN_IF_ERROR(client.Share(buffer->lease_));
  buffer->size_ = static_cast<int64_t>(buffer->lease_->granted().size());
  return buffer;
}

v1::RegionSpan SharedBuffer::Span(int64_t offset, int64_t length) const {
  v1::RegionSpan span;
  span.set_handle(lease_->granted().handle());
  span.set_offset(offset);
  span.set_length(length);
  return span;
}

v1::Tensor SharedBuffer::Tensor(DataType type, ShapeView shape, int64_t offset) const {
  v1::Tensor tensor = MakeTensor(type, shape, {});
  const int64_t elements = ElementCount(shape).value_or(0);
  *tensor.mutable_region() = Span(offset, IsValid(type) ? ByteSize(type, elements) : 0);
  return tensor;
}

}  // namespace narrowcast
