// A Hugging Face checkpoint folder, with safetensors weights in one file or in shards.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "narrowcast/files/file.h"
#include "narrowcast/files/json.h"
#include "narrowcast/files/safetensors/header.h"

namespace narrowcast::checkpoint {

inline constexpr std::string_view kConfigName = "config.json";
inline constexpr std::string_view kIndexName = "model.safetensors.index.json";

// It is opened only while it is read, since there may be more shards than a process may have files.
struct Shard {
  std::string name;
  std::string stamp;
  files::SafetensorsHeader header;
};

struct StoredTensor : files::SafetensorsEntry {
  size_t shard = 0;
};

// A downloaded model must not get a private file copied into an output that is then published.
// Hugging Face's cache links each file to a "blobs" folder outside the snapshot.
absl::Status CheckStaysInside(const std::filesystem::path& folder,
                              const std::filesystem::path& name);
absl::StatusOr<files::File> OpenInside(const std::filesystem::path& folder,
                                       const std::filesystem::path& name);

absl::StatusOr<files::SafetensorsHeader> ReadHeader(const files::File& file);
// Changes if the file is written or replaced, even if its time is put back.
std::string StampOf(const files::File& file);

// Such as "org/model". Source::Open then says how to download it.
bool LooksLikeHubName(std::string_view path);

struct Source {
  // `output` is left out of the other files, in case it lies inside.
  static absl::StatusOr<Source> Open(const std::filesystem::path& folder,
                                     const std::filesystem::path& output);

  // Null if there is none.
  const StoredTensor* Find(const std::string& name) const;
  // Thread-safe. It fails if the file has changed since its header was read.
  absl::StatusOr<files::File> OpenShard(size_t shard) const;
  // Thread-safe. `offset` is within the tensor.
  absl::StatusOr<absl::Cord> Read(const StoredTensor& tensor, int64_t offset, int64_t size) const;

  std::filesystem::path folder;
  std::string config_text;
  files::Json config;
  bool indexed = false;
  std::vector<Shard> shards;
  std::map<std::string, StoredTensor> tensors;
  // These go into the output as they are. They are relative to the folder, as are the next.
  std::vector<std::filesystem::path> other_files;
  int64_t other_bytes = 0;
  std::vector<std::filesystem::path> left_out;  // Files, and whole folders.
};

}  // namespace narrowcast::checkpoint
