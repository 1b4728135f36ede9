// A client's file, mapped such that the client cannot crash the server through it. Thread-safe.
//
// Touching a page past the end of a truncated file raises SIGBUS. The handler here puts zero pages
// in the mapping's place and marks it damaged, so the access goes on and the call fails afterwards.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "narrowcast/server/descriptor.h"

namespace narrowcast::server {

class FileMapping {
 public:
  static constexpr int kMaxMappings = 1024;

  // Opens a regular file directly inside `directory`, a descriptor. It follows no link.
  static absl::StatusOr<std::unique_ptr<FileMapping>> Open(int directory, const std::string& name);
  ~FileMapping();
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;

  int64_t size() const { return size_; }
  // The device and the inode.
  std::pair<uint64_t, uint64_t> identity() const { return identity_; }

  // Call it once, when the size has been found acceptable.
  absl::StatusOr<uint8_t*> Map();

  // False once the file has shrunk or an access has faulted.
  bool intact() const;

 private:
  struct Guard;

  explicit FileMapping(int file) : file_(file) {}

  Descriptor file_;
  int64_t size_ = 0;
  std::pair<uint64_t, uint64_t> identity_;
  void* data_ = nullptr;
  Guard* guard_ = nullptr;
};

}  // namespace narrowcast::server
