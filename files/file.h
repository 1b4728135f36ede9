// An open file, with errors that name it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace narrowcast::files {

// Text from a user or a file, made safe for a terminal.
std::string Printable(std::string_view text);
// The same, cut short and put in quotes.
std::string Quoted(std::string_view text);

// How a front end spells one of a library's options, for the messages that name one. It is given
// the name of the option's member, such as "skip_lines".
using SpellOption = std::string (*)(std::string_view member);
inline std::string AsMember(std::string_view member) { return std::string(member); }

// Refuses what is sure to end with the process killed: more bytes than the machine or the container
// has. The error starts with `what`.
absl::Status CheckFitsInMemory(uint64_t bytes, std::string_view what);

// Its const methods are thread-safe.
class File {
 public:
  // `flags` are open(2)'s.
  static absl::StatusOr<File> Open(const std::filesystem::path& path, int flags);
  // Takes the descriptor over.
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  // 0 for anything but a regular file.
  int64_t size() const;
  // Changes if the file is written or replaced, even if its time is put back.
  std::string Stamp() const;

  // In one flat chunk. A regular file is mapped and not copied, so to read it once someone has
  // truncated it raises SIGBUS.
  absl::StatusOr<absl::Cord> ReadAll() const;
  absl::StatusOr<absl::Cord> ReadAt(int64_t offset, int64_t size) const;
  absl::Status ReadInto(int64_t offset, std::span<uint8_t> bytes) const;
  absl::Status Write(const absl::Cord& data) const { return WriteAt(-1, data); }
  absl::Status WriteAt(int64_t offset, const absl::Cord& data) const;
  absl::Status Sync() const;

  // For the current errno.
  absl::Status Error(std::string_view action) const;

 private:
  int descriptor_;
  std::string name_;
};

// "-" is standard input.
absl::StatusOr<absl::Cord> ReadWhole(const std::string& path);

// The file appears whole or not at all, even if the process is killed. "-" is standard output; it
// and other things that are not regular files are written directly.
absl::Status WriteAtomically(const std::string& path, const absl::Cord& data);

}  // namespace narrowcast::files
