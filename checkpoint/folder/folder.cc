#include "narrowcast/checkpoint/folder/folder.h"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "narrowcast/checkpoint/folder/other_files.h"
#include "narrowcast/files/safetensors/header.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

namespace fs = std::filesystem;
using files::File;
using files::Quoted;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

absl::StatusOr<std::string> ReadText(const fs::path& folder, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const File file, OpenInside(folder, name));
  ABSL_ASSIGN_OR_RETURN(const absl::Cord text, file.ReadAll());
  return std::string(text);
}

absl::Status AddShard(Folder& folder, const std::string& name) {
  ABSL_ASSIGN_OR_RETURN(const File file, OpenInside(folder.path, name));
  std::string stamp = file.Stamp();
  const absl::StatusOr<files::SafetensorsHeader> header = files::ReadSafetensorsHeader(file);
  if (!header.ok()) return Prefixed(header.status(), Quoted(name), ": ");
  for (const files::SafetensorsEntry& entry : header->entries) {
    if (!folder.tensors.emplace(entry.name, entry).second) {
      return Invalid("tensor ", Quoted(entry.name), " is in two shards");
    }
    folder.places[entry.name] = {folder.shards.size(), entry.offset};
  }
  folder.shards.push_back({name, std::move(stamp), header->metadata});
  return absl::OkStatus();
}

absl::Status AddIndexedShards(Folder& folder) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(folder.path, kIndexName));
  ABSL_ASSIGN_OR_RETURN(const files::Json index, files::ParseJsonObject(text, kIndexName));
  const files::Json& weight_map = files::At(index, "weight_map");
  if (!weight_map.is_object() || weight_map.empty())
    return Invalid(kIndexName, " has no weight_map");
  std::set<std::string> names;
  for (const files::Json& value : weight_map) {
    const std::string name = files::StringOf(value);
    if (!name.ends_with(".safetensors") ||
        name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
      return Invalid(kIndexName, " names the shard ", Quoted(name),
                     ", but a shard must be a .safetensors file directly inside the folder");
    }
    names.insert(name);
  }
  for (const std::string& name : names) ABSL_RETURN_IF_ERROR(AddShard(folder, name));
  for (const auto& [name, shard] : weight_map.items()) {
    if (folder.Find(name) == nullptr) {
      return Invalid(kIndexName, " lists tensor ", Quoted(name), ", which no shard has");
    }
  }
  return absl::OkStatus();
}

absl::Status NoSuchFolder(const fs::path& folder, std::error_code error) {
  if (error != std::errc::no_such_file_or_directory || !LooksLikeHubName(folder.string())) {
    return absl::ErrnoToStatus(error.value(), "cannot open " + Quoted(folder.string()));
  }
  return absl::NotFoundError(
      absl::StrCat("there is no folder ", Quoted(folder.string()),
                   "; if that is a model on Hugging Face's hub, get it with `hf download ",
                   folder.string(), "`, and give the folder that this prints"));
}

}  // namespace

absl::Status CheckStaysInside(const fs::path& folder, const fs::path& name) {
  std::error_code error;
  const fs::path path = folder / name;
  if (!fs::is_symlink(path, error)) return absl::OkStatus();
  const fs::path target = fs::canonical(path, error);
  if (error) return absl::NotFoundError(Quoted(name.string()) + " is a broken link");
  const fs::path first_hop =
      fs::canonical((path.parent_path() / fs::read_symlink(path, error)).parent_path(), error);
  if (IsWithin(target, folder) ||
      (first_hop.filename() == "blobs" && !IsWithin(first_hop, folder))) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(name.string()),
                 " is a link to outside the folder; put the file itself there");
}

absl::StatusOr<File> OpenInside(const fs::path& folder, const fs::path& name) {
  ABSL_RETURN_IF_ERROR(CheckStaysInside(folder, name));
  return File::Open(folder / name, O_RDONLY | O_NONBLOCK);  // So that a pipe cannot make it wait.
}

bool LooksLikeHubName(std::string_view path) {
  static const LazyRE2 kHubName{R"(\w[\w-]*/\w[\w.-]*)"};
  static const LazyRE2 kFileName{R"(.*\.[a-z]+)"};
  return RE2::FullMatch(path, *kHubName) && !RE2::FullMatch(path, *kFileName);
}

absl::StatusOr<int64_t> ShardFiles::Reach(const TensorInfo& tensor) {
  const Place& place = places_.at(tensor.name);
  if (!file_ || shard_ != place.shard) {
    ABSL_ASSIGN_OR_RETURN(file_, open_(place.shard));
    shard_ = place.shard;
  }
  return place.offset;
}

absl::Status ShardFiles::Read(const TensorInfo& tensor, int64_t offset, std::span<uint8_t> bytes) {
  ABSL_ASSIGN_OR_RETURN(const int64_t start, Reach(tensor));
  return file_->ReadInto(start + offset, bytes);
}

absl::Status ShardFiles::Write(const TensorInfo& tensor, int64_t offset, const absl::Cord& bytes) {
  ABSL_ASSIGN_OR_RETURN(const int64_t start, Reach(tensor));
  return file_->WriteAt(start + offset, bytes);
}

absl::StatusOr<Folder> Folder::Open(const fs::path& path, const fs::path& output) {
  std::error_code error;
  Folder folder;
  folder.path = fs::canonical(path, error);
  if (error) return NoSuchFolder(path, error);
  if (fs::exists(folder.path / "adapter_config.json", error) &&
      !fs::exists(folder.path / kConfigName, error)) {
    return Invalid(Quoted(path.string()),
                   " is a LoRA adapter, not a model; merge it into its base model first");
  }
  ABSL_ASSIGN_OR_RETURN(std::string config, ReadText(folder.path, kConfigName));
  ABSL_RETURN_IF_ERROR(folder.SetConfig(std::move(config)));

  const std::string single = "model.safetensors";
  // transformers prefers the single file too.
  folder.indexed = !fs::exists(fs::symlink_status(folder.path / single, error));
  if (folder.indexed && !fs::exists(fs::symlink_status(folder.path / kIndexName, error))) {
    return absl::NotFoundError(
        absl::StrCat(Quoted(path.string()), " has neither ", single, " nor ", kIndexName,
                     "; weights in other formats must be saved as safetensors first"));
  }
  ABSL_RETURN_IF_ERROR(folder.indexed ? AddIndexedShards(folder) : AddShard(folder, single));
  ABSL_RETURN_IF_ERROR(ListOtherFiles(folder, output));
  return folder;
}

std::unique_ptr<TensorReader> Folder::NewReader() const {
  return std::make_unique<ShardFiles>(places, [this](size_t shard) { return OpenShard(shard); });
}

absl::StatusOr<File> Folder::OpenShard(size_t shard) const {
  absl::StatusOr<File> file = OpenInside(path, shards[shard].name);
  if (!file.ok() || file->Stamp() == shards[shard].stamp) return file;
  return absl::AbortedError(Quoted(shards[shard].name) +
                            " has changed during the run; run it again");
}

}  // namespace narrowcast::checkpoint
