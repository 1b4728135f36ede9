#include "narrowcast/checkpoint/folder/folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "narrowcast/checkpoint/folder/other_files.h"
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
  const absl::StatusOr<File> file = OpenInside(folder, name);
  const absl::StatusOr<absl::Cord> text = file.ok() ? file->ReadAll() : file.status();
  if (!text.ok()) return text.status();
  return std::string(*text);
}

absl::Status AddShard(Source& source, const std::string& name) {
  absl::StatusOr<File> file = OpenInside(source.folder, name);
  if (!file.ok()) return file.status();
  std::string stamp = StampOf(*file);
  absl::StatusOr<files::SafetensorsHeader> header = ReadHeader(*file);
  if (!header.ok()) return Prefixed(header.status(), Quoted(name), ": ");
  for (const files::SafetensorsEntry& entry : header->entries) {
    if (!source.tensors.emplace(entry.name, StoredTensor{entry, source.shards.size()}).second) {
      return Invalid("tensor ", Quoted(entry.name), " is in two shards");
    }
  }
  source.shards.push_back({name, std::move(stamp), *std::move(header)});
  return absl::OkStatus();
}

absl::Status AddIndexedShards(Source& source) {
  const absl::StatusOr<std::string> text = ReadText(source.folder, kIndexName);
  const absl::StatusOr<files::Json> index =
      text.ok() ? files::ParseJsonObject(*text, kIndexName) : text.status();
  if (!index.ok()) return index.status();
  const files::Json& weight_map = files::At(*index, "weight_map");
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
  for (const std::string& name : names) NARROWCAST_RETURN_IF_ERROR(AddShard(source, name));
  for (const auto& [name, shard] : weight_map.items()) {
    if (source.Find(name) == nullptr) {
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
  NARROWCAST_RETURN_IF_ERROR(CheckStaysInside(folder, name));
  return File::Open(folder / name, O_RDONLY | O_NONBLOCK);  // So that a pipe cannot make it wait.
}

absl::StatusOr<files::SafetensorsHeader> ReadHeader(const File& file) {
  const int64_t file_size = file.size();
  absl::StatusOr<absl::Cord> start =
      file.ReadAt(0, std::min(file_size, files::kSafetensorsLengthBytes));
  if (!start.ok()) return start.status();
  const absl::StatusOr<int64_t> size = files::SafetensorsHeaderSize(start->Flatten(), file_size);
  start = size.ok() ? file.ReadAt(0, *size) : size.status();
  if (!start.ok()) return start.status();
  return files::ParseSafetensorsHeader(start->Flatten(), file_size);
}

// A program can set a file's time of modification, but not its time of change.
std::string StampOf(const File& file) {
  struct stat status{};
  fstat(file.descriptor(), &status);
  return absl::StrCat(status.st_size, " ", status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec, " ",
                      status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec);
}

bool LooksLikeHubName(std::string_view path) {
  static const LazyRE2 kHubName{R"(\w[\w-]*/\w[\w.-]*)"};
  static const LazyRE2 kFileName{R"(.*\.[a-z]+)"};
  return RE2::FullMatch(path, *kHubName) && !RE2::FullMatch(path, *kFileName);
}

absl::StatusOr<Source> Source::Open(const fs::path& folder, const fs::path& output) {
  std::error_code error;
  Source source{.folder = fs::canonical(folder, error)};
  if (error) return NoSuchFolder(folder, error);
  if (fs::exists(source.folder / "adapter_config.json", error) &&
      !fs::exists(source.folder / kConfigName, error)) {
    return Invalid(Quoted(folder.string()),
                   " is a LoRA adapter, not a model; merge it into its base model first");
  }
  absl::StatusOr<std::string> text = ReadText(source.folder, kConfigName);
  absl::StatusOr<files::Json> config =
      text.ok() ? files::ParseJsonObject(*text, kConfigName) : text.status();
  if (!config.ok()) return config.status();
  source.config_text = *std::move(text);
  source.config = *std::move(config);

  const std::string single = "model.safetensors";
  // transformers prefers the single file too.
  source.indexed = !fs::exists(fs::symlink_status(source.folder / single, error));
  if (source.indexed && !fs::exists(fs::symlink_status(source.folder / kIndexName, error))) {
    return absl::NotFoundError(
        absl::StrCat(Quoted(folder.string()), " has neither ", single, " nor ", kIndexName,
                     "; weights in other formats must be saved as safetensors first"));
  }
  NARROWCAST_RETURN_IF_ERROR(source.indexed ? AddIndexedShards(source) : AddShard(source, single));
  NARROWCAST_RETURN_IF_ERROR(ListOtherFiles(source, output));
  return source;
}

const StoredTensor* Source::Find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

absl::StatusOr<File> Source::OpenShard(size_t shard) const {
  absl::StatusOr<File> file = OpenInside(folder, shards[shard].name);
  if (!file.ok() || StampOf(*file) == shards[shard].stamp) return file;
  return absl::AbortedError(Quoted(shards[shard].name) +
                            " has changed during the run; run the command again");
}

absl::StatusOr<absl::Cord> Source::Read(const StoredTensor& tensor, int64_t offset,
                                        int64_t size) const {
  const absl::StatusOr<File> file = OpenShard(tensor.shard);
  return file.ok() ? file->ReadAt(tensor.offset + offset, size) : file.status();
}

}  // namespace narrowcast::checkpoint
