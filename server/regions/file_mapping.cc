#include "narrowcast/server/regions/file_mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <mutex>

#include "absl/strings/escaping.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::server {

// A signal handler can take no lock, so the guards are a fixed table of atomics.
struct FileMapping::Guard {
  std::atomic<bool> taken;
  std::atomic<bool> faulted;
  std::atomic<size_t> size;
  std::atomic<char*> start;  // Set last and cleared first.

  static Guard* Take(void* start, size_t size);
  static void OnBusError(int signal, siginfo_t* info, void* context);

  static std::array<Guard, kMaxMappings> table;
  static struct sigaction previous_action;
};

std::array<FileMapping::Guard, FileMapping::kMaxMappings> FileMapping::Guard::table;
struct sigaction FileMapping::Guard::previous_action;

FileMapping::Guard* FileMapping::Guard::Take(void* start, size_t size) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_action);
  });
  for (Guard& guard : table) {
    if (guard.taken.exchange(true)) continue;
    guard.faulted = false;
    guard.size = size;
    guard.start = static_cast<char*>(start);
    return &guard;
  }
  return nullptr;
}

void FileMapping::Guard::OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (Guard& guard : table) {
    char* const start = guard.start;
    const size_t size = guard.size;
    // The second look at `start` shows that `size` belongs to it.
    if (start == nullptr || address - reinterpret_cast<uintptr_t>(start) >= size ||
        guard.start != start) {
      continue;
    }
    guard.faulted = true;
    constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(start, size, PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED) return;
  }
  sigaction(signal, &previous_action, nullptr);
  static_cast<void>(raise(signal));
}

absl::StatusOr<std::unique_ptr<FileMapping>> FileMapping::Open(int directory,
                                                               const std::string& name) {
  const std::string field =
      absl::StrCat("file_name '", absl::CHexEscape(name.substr(0, NAME_MAX)), "'");
  if (name.empty() || name.size() > NAME_MAX || name.front() == '.' ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    return Invalid(field, " must be a plain name, with no path and no leading dot");
  }
  const int file =
      openat(directory, name.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (file < 0 && errno == ELOOP) return Invalid(field, " is a symbolic link");
  if (file < 0)
    return absl::ErrnoToStatus(errno, field + " cannot be opened in the region directory");
  std::unique_ptr<FileMapping> mapping(new FileMapping(file));
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    return Invalid(field, " is not a regular file");
  }
  // Another name could lie outside the directory.
  if (status.st_nlink > 1) return Invalid(field, " is a hard link");
  if (status.st_size == 0) return Invalid(field, " is empty");
  mapping->size_ = status.st_size;
  mapping->identity_ = {status.st_dev, status.st_ino};
  return mapping;
}

FileMapping::~FileMapping() {
  if (guard_ != nullptr) {
    guard_->start = nullptr;
    guard_->taken = false;
  }
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<uint8_t*> FileMapping::Map() {
  void* const data = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "the file cannot be mapped");
  data_ = data;
  guard_ = Guard::Take(data, size_);
  if (guard_ == nullptr) return absl::ResourceExhaustedError("too many files are mapped");
  return static_cast<uint8_t*>(data);
}

bool FileMapping::intact() const {
  struct stat status{};
  return !guard_->faulted && fstat(file_.get(), &status) == 0 && status.st_size >= size_;
}

}  // namespace narrowcast::server
