#include "narrowcast/files/foreign_formats.h"

#include <array>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  std::string_view what;
  std::string_view extensions;  // With a space on each side of each.
  std::string_view magic;       // Only if it is long enough that raw numbers will not start so.
};

constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {"a Parquet file", " .parquet .pq ", "PAR1"},
    {"an Arrow file", " .arrow .feather ", "ARROW1"},
    {"a GGUF file", " .gguf .ggml ", "GGUF"},
    {"a PyTorch pickle", " .pt .pth .ckpt ", "\x80\x02\x8a\x0al\xfc\x9c"},
    {"a Python pickle", " .pkl .pickle .joblib "},
    {"an HDF5 file", " .h5 .hdf5 .keras .nc ", "\x89HDF\r\n"},
    {"a MATLAB file", " .mat ", "MATLAB 5.0"},
    {"an ONNX or TensorFlow file", " .onnx .pb .tflite .tfrecord "},
    {"a file of vectors that each have a header", " .fvecs .ivecs .bvecs .fbin .ibin .u8bin "},
    {"a FAISS index", " .faiss "},
    {"a MessagePack file", " .msgpack "},
    {"a spreadsheet", " .xlsx .xls .ods ", "\xd0\xcf\x11\xe0\xa1\xb1"},
    {"an SQLite database", " .sqlite .sqlite3 ", "SQLite format 3"},
    {"a zip archive", " .zip "},
    {"a tar archive", " .tar .tgz "},
    {"compressed with gzip", " .gz ", "\x1f\x8b\x08\x08"},
    {"compressed with gzip", "", "\x1f\x8b\x08\0"sv},
    {"compressed with Zstandard", " .zst ", "\x28\xb5\x2f\xfd"},
    {"compressed with xz", " .xz ", "\xfd\x37zXZ"},
    {"compressed with bzip2", " .bz2 ", "BZh91AY"},
    {"an image", " .png .jpg .jpeg .tif .tiff .bmp .gif ", "\x89PNG"},
    {"a sound file", " .wav .flac .mp3 ", "RIFF"},
    {"a Git LFS pointer (`git lfs pull` fetches the real file)", "", "version https://git-lfs"},
});

}  // namespace

absl::Status RefuseFormat(std::string_view what) {
  return Invalid("it is ", what,
                 ", which Narrowcast neither reads nor writes; use .npy, .npz, "
                 ".safetensors, .json, .csv, .hex or raw .bin");
}

absl::Status RefuseForeignName(const std::string& path) {
  const std::string extension =
      absl::AsciiStrToLower(std::filesystem::path(path).extension().string());
  for (const ForeignFormat& format : kForeignFormats) {
    if (absl::StrContains(format.extensions, " " + extension + " "))
      return RefuseFormat(format.what);
  }
  return absl::OkStatus();
}

absl::Status RefuseForeignContent(std::string_view bytes) {
  for (const ForeignFormat& format : kForeignFormats) {
    if (!format.magic.empty() && bytes.starts_with(format.magic)) return RefuseFormat(format.what);
  }
  return absl::OkStatus();
}

}  // namespace narrowcast::files
