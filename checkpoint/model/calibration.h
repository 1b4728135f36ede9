// The file that narrowcast-calibrate writes: the importance of each weight's columns.
// docs/checkpoints.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "narrowcast/checkpoint/model/weight.h"
#include "narrowcast/files/safetensors/header.h"

namespace narrowcast::checkpoint {

// Thread-safe.
class Calibration {
 public:
  // It refuses a file that was made for another model than `source`.
  static absl::StatusOr<Calibration> Open(const std::filesystem::path& path, const Source& source);

  // Changes if the file does.
  const std::string& stamp() const { return stamp_; }
  // For the weight's matrix number `matrix`. Null if the file has none, or only zeros.
  const files::SafetensorsEntry* Find(const Weight& weight, int64_t matrix = 0) const;
  absl::Status ReadInto(const files::SafetensorsEntry& entry, std::span<uint8_t> bytes) const;
  absl::Status CheckUnchanged() const;

 private:
  explicit Calibration(files::File file) : file_(std::move(file)), stamp_(file_.Stamp()) {}

  files::File file_;
  std::string stamp_;
  std::map<std::string, std::optional<files::SafetensorsEntry>> entries_;
};

}  // namespace narrowcast::checkpoint
