#include "narrowcast/files/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

absl::Status Replace(const fs::path& target, const struct stat* earlier, const absl::Cord& data) {
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  const fs::path temporary = folder / absl::StrCat(".narrowcast-", std::random_device()(), ".tmp");
  // A file with no name leaves nothing behind. Not every file system has them.
  int descriptor = access("/proc/self/fd", F_OK) == 0
                       ? open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode)
                       : -1;
  const bool nameless = descriptor >= 0;
  if (!nameless) {
    descriptor = open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  const File file(descriptor, target);
  if (descriptor < 0) return file.Error("create");
  const absl::Cleanup remove = [&] { unlink(temporary.c_str()); };
  if (earlier != nullptr) fchmod(descriptor, earlier->st_mode & ALLPERMS);
  ABSL_RETURN_IF_ERROR(file.Write(data));
  ABSL_RETURN_IF_ERROR(file.Sync());
  const std::string link = absl::StrCat("/proc/self/fd/", descriptor);
  if (nameless &&
      linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    return file.Error("create");
  }
  return rename(temporary.c_str(), target.c_str()) == 0 ? absl::OkStatus() : file.Error("replace");
}

}  // namespace

std::string Printable(std::string_view text) {
  // Valid UTF-8 that neither controls a terminal nor changes the direction or the line of writing.
  static const LazyRE2 kHarmless{R"(([^\p{C}\p{Zl}\p{Zp}]+))"};
  std::string safe;
  while (!text.empty()) {
    if (std::string_view run; RE2::Consume(&text, *kHarmless, &run)) {
      safe += absl::StrReplaceAll(run, {{"\\", "\\\\"}});
    } else {
      safe += absl::CEscape(text.substr(0, 1));
      text.remove_prefix(1);
    }
  }
  return safe;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMostBytes = 200;
  return absl::StrCat("'",
                      absl::StrReplaceAll(Printable(text.substr(0, kMostBytes)), {{"'", "\\'"}}),
                      text.size() > kMostBytes ? "...'" : "'");
}

absl::Status CheckFitsInMemory(uint64_t bytes, std::string_view what) {
  static const int64_t kMemory = UsableMemory();
  if (std::cmp_less_equal(bytes, kMemory)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      what, " needs ", bytes, " bytes of memory, but this process can have ", kMemory));
}

absl::StatusOr<File> File::Open(const fs::path& path, int flags) {
  File file(-1, path);
  file.descriptor_ = open(path.c_str(), flags | O_CLOEXEC, kNewFileMode);
  if (file.descriptor_ < 0) return file.Error("open");
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

absl::Status File::Error(std::string_view action) const {
  const int error = errno;
  return absl::ErrnoToStatus(
      error,
      absl::StrCat("cannot ", action, " ", Quoted(name_),
                   error == EFBIG ? " past the limit on a file's size (see ulimit -f)" : ""));
}

// A program can set a file's time of modification, but not its time of change.
std::string File::Stamp() const {
  struct stat status{};
  fstat(descriptor_, &status);
  return absl::StrCat(status.st_size, " ", status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec, " ",
                      status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec);
}

absl::StatusOr<absl::Cord> File::ReadAll() const {
  const int64_t bytes = lseek(descriptor_, 0, SEEK_CUR) == 0 ? size() : 0;
  void* const data =
      bytes > 0 ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor_, 0) : MAP_FAILED;
  if (data != MAP_FAILED) {
    return absl::MakeCordFromExternal({static_cast<const char*>(data), static_cast<size_t>(bytes)},
                                      [data, bytes] { munmap(data, bytes); });
  }
  absl::Cord all;
  std::array<char, 65536> chunk{};
  for (ssize_t got = 0; (got = read(descriptor_, chunk.data(), chunk.size())) != 0;) {
    if (got < 0 && errno != EINTR) return Error("read");
    if (got > 0) all.Append({chunk.data(), static_cast<size_t>(got)});
    // To flatten it takes a second copy.
    ABSL_RETURN_IF_ERROR(CheckFitsInMemory(2 * all.size(), "the input"));
  }
  all.Flatten();
  return all;
}

absl::StatusOr<absl::Cord> File::ReadAt(int64_t offset, int64_t size) const {
  engine::Buffer buffer = engine::Allocate(size);
  ABSL_RETURN_IF_ERROR(ReadInto(offset, std::span(buffer.get(), size)));
  return engine::ToCord(std::move(buffer), size);
}

absl::Status File::ReadInto(int64_t offset, std::span<uint8_t> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (got < 0) return Error("read");
    if (got == 0) return absl::DataLossError(Quoted(name_) + " is truncated");
    bytes = bytes.subspan(got);
    offset += got;
  }
  return absl::OkStatus();
}

absl::Status File::WriteAt(int64_t offset, const absl::Cord& data) const {
  for (std::string_view chunk : data.Chunks()) {
    while (!chunk.empty()) {
      const ssize_t put = offset < 0 ? write(descriptor_, chunk.data(), chunk.size())
                                     : pwrite(descriptor_, chunk.data(), chunk.size(), offset);
      if (put < 0) return Error("write");
      chunk.remove_prefix(put);
      if (offset >= 0) offset += put;
    }
  }
  return absl::OkStatus();
}

absl::Status File::Sync() const {
  return fdatasync(descriptor_) == 0 ? absl::OkStatus() : Error("write");
}

absl::StatusOr<absl::Cord> ReadWhole(const std::string& path) {
  const absl::StatusOr<File> file =
      path == "-" ? File(dup(STDIN_FILENO), "standard input") : File::Open(path, O_RDONLY);
  return file.ok() ? file->ReadAll() : file.status();
}

absl::Status WriteAtomically(const std::string& path, const absl::Cord& data) {
  if (path == "-") return File(dup(STDOUT_FILENO), "standard output").Write(data);
  struct stat earlier{};
  if (stat(path.c_str(), &earlier) != 0) return Replace(path, nullptr, data);
  std::error_code error;
  const fs::path target = fs::canonical(path, error);  // So that a link stays a link.
  if (S_ISREG(earlier.st_mode) && !error) return Replace(target, &earlier, data);
  const absl::StatusOr<File> file = File::Open(path, O_WRONLY);
  return file.ok() ? file->Write(data) : file.status();
}

}  // namespace narrowcast::files
