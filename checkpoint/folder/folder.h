// A Hugging Face checkpoint folder, with safetensors weights in one file or in shards.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "narrowcast/checkpoint/model/source.h"
#include "narrowcast/files/file.h"

namespace narrowcast::checkpoint {

inline constexpr std::string_view kIndexName = "model.safetensors.index.json";

struct Shard {
  std::string name;
  std::string stamp;
  std::map<std::string, std::string> metadata;
};

struct Place {
  size_t shard = 0;
  int64_t offset = 0;
};
using Places = std::unordered_map<std::string, Place>;  // By a tensor's name.

// It keeps one shard open at a time, since there may be more than a process may have files.
class ShardFiles final : public TensorReader, public TensorWriter {
 public:
  ShardFiles(const Places& places, std::function<absl::StatusOr<files::File>(size_t)> open)
      : places_(places), open_(std::move(open)) {}

  absl::Status Read(const TensorInfo& tensor, int64_t offset, std::span<uint8_t> bytes) override;
  absl::Status Write(const TensorInfo& tensor, int64_t offset, const absl::Cord& bytes) override;

 private:
  // Opens the tensor's shard, and returns where the tensor starts in it.
  absl::StatusOr<int64_t> Reach(const TensorInfo& tensor);

  const Places& places_;
  std::function<absl::StatusOr<files::File>(size_t)> open_;
  std::optional<files::File> file_;
  size_t shard_ = 0;
};

// A downloaded model must not get a private file copied into an output that is then published.
// Hugging Face's cache links each file to a "blobs" folder outside the snapshot.
absl::Status CheckStaysInside(const std::filesystem::path& folder,
                              const std::filesystem::path& name);
absl::StatusOr<files::File> OpenInside(const std::filesystem::path& folder,
                                       const std::filesystem::path& name);

// Such as "org/model". Folder::Open then says how to download it.
bool LooksLikeHubName(std::string_view path);

// Its other files go into an output as they are. Their names are relative to it.
struct Folder final : Source {
  // `output` is left out of the other files, in case it lies inside.
  static absl::StatusOr<Folder> Open(const std::filesystem::path& path,
                                     const std::filesystem::path& output);

  std::unique_ptr<TensorReader> NewReader() const override;
  // Thread-safe. It fails if the file has changed since its header was read.
  absl::StatusOr<files::File> OpenShard(size_t shard) const;

  std::filesystem::path path;
  bool indexed = false;
  std::vector<Shard> shards;
  Places places;
  int64_t other_bytes = 0;
  std::vector<std::filesystem::path> left_out;  // Files, and whole folders.
};

}  // namespace narrowcast::checkpoint
