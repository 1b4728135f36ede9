#include "narrowcast/checkpoint/folder/other_files.h"

#include <algorithm>
#include <vector>

#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

namespace fs = std::filesystem;

bool MayHoldWeights(const fs::path& name) {
  static const LazyRE2 kWeights{
      R"((?s).*\.(safetensors|bin|pt|pth|ckpt|onnx|onnx_data|gguf|h5|msgpack|ot|tflite|index\.json))"};
  return RE2::FullMatch(name.string(), *kWeights);
}

// Other frameworks give the tensors other names, so their copies are known by the files' names. In
// a folder of its own, a "model" may be a part, such as sentence-transformers' Dense.
bool IsNamedAsCopy(const fs::path& name) {
  static const LazyRE2 kFolder{R"((?s)(original|metal|onnx|openvino|coreml|checkpoint-\d+)/.*)"};
  static const LazyRE2 kAnywhere{R"((?s).*\.gguf|(.*/)?(consolidated|openvino_model)[^/]*)"};
  static const LazyRE2 kAtTop{
      R"(((pytorch|tf|flax|rust)_)?model([-._][^/]*)?|(optimizer|scheduler|rng_state\w*)\.[^/]*)"};
  return std::ranges::any_of(
      std::array{&kFolder, &kAnywhere, &kAtTop},
      [&](const LazyRE2* pattern) { return RE2::FullMatch(name.string(), **pattern); });
}

// Safetensors, PyTorch's archives and indices all begin with their tensors' names, as plain text.
absl::StatusOr<bool> HoldsSameLayers(const Folder& source, const fs::path& name) {
  static const RE2* const kLayer =
      new RE2(R"((?:_orig_mod\.|module\.)*(\w[\w.]*)\.weight)", RE2::Latin1);
  ABSL_ASSIGN_OR_RETURN(const files::File file, OpenInside(source.path, name));
  ABSL_ASSIGN_OR_RETURN(absl::Cord start, file.ReadAt(0, std::min(file.size(), kMiB)));
  int64_t lead = 0;  // Of the layers that the model has too, over the others.
  std::string layer;
  for (std::string_view rest = start.Flatten(); RE2::FindAndConsume(&rest, *kLayer, &layer);) {
    const std::string weight = absl::StrCat(layer, kWeightSuffix);
    const auto next = source.tensors.lower_bound(weight);
    lead += next != source.tensors.end() && next->first.starts_with(weight) ? 1 : -1;
  }
  return lead > 0;
}

// The files and the folders in one folder, in the order of their names.
struct Listing {
  std::vector<fs::path> files;
  std::vector<fs::path> folders;
};

absl::StatusOr<Listing> List(const Folder& source, const fs::path& folder, const fs::path& output) {
  Listing listing;
  std::error_code error;
  for (fs::directory_iterator entry(source.path / folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = folder / entry->path().filename();
    std::error_code ignored;
    if (entry->is_directory(ignored) && !entry->is_symlink(ignored)) {
      const bool hidden = name.filename().string().starts_with('.');
      if (!hidden && !fs::equivalent(entry->path(), output, ignored))
        listing.folders.push_back(name);
    } else if (name != kConfigName && name != kIndexName &&
               std::ranges::count(source.shards, name.string(), &Shard::name) == 0) {
      listing.files.push_back(name);
    }
  }
  if (error) {
    return absl::ErrnoToStatus(error.value(),
                               "cannot list " + files::Quoted((source.path / folder).string()));
  }
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.folders);
  return listing;
}

absl::StatusOr<bool> IsLeftOut(const Folder& source, const fs::path& name) {
  // llm-compressor's record of how the input was quantized.
  if (name == "recipe.yaml") return !files::At(source.config, kQuantizationConfig).is_null();
  if (!MayHoldWeights(name)) return false;
  return IsNamedAsCopy(name) ? true : HoldsSameLayers(source, name);
}

}  // namespace

absl::Status ListOtherFiles(Folder& source, const fs::path& output) {
  for (std::vector<fs::path> folders(1); !folders.empty();) {
    const fs::path folder = folders.back();
    folders.pop_back();
    ABSL_ASSIGN_OR_RETURN(const Listing listing, List(source, folder, output));
    std::vector<fs::path> kept;
    for (const fs::path& name : listing.files) {
      ABSL_ASSIGN_OR_RETURN(const bool left_out, IsLeftOut(source, name));
      if (!left_out) kept.push_back(name);
      if (left_out && folder.empty()) source.left_out.push_back(name);
    }
    // What lies beside a copy in its folder, such as an optimizer's state, belongs to that copy.
    if (!folder.empty() && kept.size() < listing.files.size()) {
      source.left_out.push_back(folder);
      continue;
    }
    for (const fs::path& name : kept) {
      ABSL_RETURN_IF_ERROR(CheckStaysInside(source.path, name));
      std::error_code irregular;
      const uintmax_t size = fs::file_size(source.path / name, irregular);
      if (irregular) continue;
      source.other_files.push_back(name);
      source.other_bytes += static_cast<int64_t>(size);
    }
    folders.insert(folders.end(), listing.folders.rbegin(), listing.folders.rend());
  }
  return absl::OkStatus();
}

}  // namespace narrowcast::checkpoint
