#include "narrowcast/files/tensor_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <ranges>
#include <utility>

#include "narrowcast/files/codecs.h"
#include "narrowcast/files/foreign_formats.h"
#include "narrowcast/files/text/lines.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/spelling.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

using enum FileFormat;

constexpr auto kNames =
    std::to_array<std::pair<std::string_view, FileFormat>>({{"npy", kNpy},
                                                            {"safetensors", kSafetensors},
                                                            {"npz", kNpz},
                                                            {"hex", kHex},
                                                            {"mem", kHex},
                                                            {"vmem", kHex},
                                                            {"json", kJson},
                                                            {"raw", kRaw},
                                                            {"bin", kRaw},
                                                            {"text", kText},
                                                            {"txt", kText},
                                                            {"csv", kCsv},
                                                            {"tsv", kTsv}});

absl::StatusOr<FileFormat> Detect(std::string_view bytes, const std::string& path) {
  if (bytes.starts_with(kNpyMagic)) return kNpy;
  if (bytes.starts_with(kZipMagic)) return kNpz;
  const std::optional<FileFormat> named = FormatOfPath(path);
  // A header's length, which is under 2^32, and then its opening.
  if (named != kRaw && bytes.size() > 9 && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    return kSafetensors;
  }
  ABSL_RETURN_IF_ERROR(RefuseForeignContent(bytes));
  ABSL_RETURN_IF_ERROR(RefuseForeignName(path));
  return named.value_or(LooksLikeText(bytes) ? kText : kRaw);
}

absl::StatusOr<NamedTensor> DecodeRaw(const absl::Cord& bytes, const ReadOptions& options) {
  if (options.type == DataType{}) {
    return Invalid(
        "it is in no format that Narrowcast knows; if it is raw binary with no header, give its "
        "type with ",
        options.text.spell("type"));
  }
  const auto size = static_cast<int64_t>(bytes.size());
  int64_t elements = size * 8 / FormatOf(options.type).bits;
  // The last byte of a packed tensor may end in padding, which only a shape can tell.
  const int64_t stated = options.shape ? ElementCount(*options.shape).value_or(-1) : -1;
  if (stated >= 0 && ByteSize(options.type, stated) == size) elements = stated;
  if (ByteSize(options.type, elements) != size) {
    return Invalid("it has ", size, " bytes, which is not a whole number of ", Name(options.type));
  }
  return NamedTensor{.type = options.type, .shape = {elements}, .data = bytes};
}

absl::StatusOr<NamedTensor> DecodeOne(FileFormat format, const absl::Cord& bytes,
                                      const ReadOptions& options, std::vector<std::string>& notes) {
  if (format == kNpy) return DecodeNpy(bytes, options);
  if (format == kRaw) return DecodeRaw(bytes, options);
  const std::string_view flat = bytes.TryFlat().value_or("");
  if (format == kHex) return DecodeHex(flat, options);
  return format == kJson ? DecodeJsonArray(flat, options.text)
                         : DecodeText(flat, options.text, notes);
}

absl::StatusOr<TensorFile> DecodeAs(FileFormat format, const absl::Cord& bytes,
                                    const ReadOptions& options) {
  if (format == kSafetensors) return DecodeSafetensors(bytes);
  if (format == kNpz) return DecodeNpz(bytes.TryFlat().value_or(""), options);
  TensorFile file{.format = format};
  ABSL_ASSIGN_OR_RETURN(NamedTensor tensor, DecodeOne(format, bytes, options, file.notes));
  file.tensors.push_back(std::move(tensor));
  return file;
}

}  // namespace

absl::Status Reshape(const ReadOptions& options, NamedTensor& tensor) {
  if (!options.shape) return absl::OkStatus();
  Shape shape = *options.shape;
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  ABSL_ASSIGN_OR_RETURN(const int64_t product, ElementCount(shape));
  if (open != shape.end() && product > 0) *open = tensor.elements() / product;
  if (ElementCount(shape).value_or(-1) != tensor.elements()) {
    return Invalid(options.text.spell("shape"), " ", ShapeToString(*options.shape),
                   " does not fit ", tensor.elements(), " values");
  }
  tensor.shape = std::move(shape);
  return absl::OkStatus();
}

absl::StatusOr<FileFormat> ParseFileFormat(std::string_view name) {
  std::array<std::string_view, kNames.size()> names;
  std::ranges::copy(std::views::keys(kNames), names.begin());
  ABSL_ASSIGN_OR_RETURN(const size_t place, FindChoice("format", name, names));
  return kNames[place].second;
}

std::optional<FileFormat> FormatOfPath(const std::string& path) {
  const std::string extension = std::filesystem::path(path).extension();
  const absl::StatusOr<FileFormat> format =
      ParseFileFormat(extension.empty() ? "" : extension.substr(1));
  return format.ok() ? std::optional(*format) : std::nullopt;
}

absl::StatusOr<TensorFile> Decode(const absl::Cord& bytes, const std::string& path,
                                  const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const FileFormat format, options.format
                                                     ? *options.format
                                                     : Detect(bytes.TryFlat().value_or(""), path));
  absl::StatusOr<TensorFile> file = DecodeAs(format, bytes, options);
  if (!file.ok() || !options.shape) return file;
  if (HoldsSeveral(format))
    return Invalid(options.text.spell("shape"),
                   " is not for .safetensors or .npz, which state their own");
  ABSL_RETURN_IF_ERROR(Reshape(options, file->tensors.front()));
  return file;
}

absl::StatusOr<absl::Cord> Encode(const TensorFile& file) {
  if (file.format == kSafetensors) return EncodeSafetensors(file);
  if (file.format == kNpz) return EncodeNpz(file);
  const NamedTensor& tensor = file.tensors.front();
  if (file.format == kHex) return EncodeHex(tensor);
  if (file.format == kJson) return EncodeJsonArray(tensor);
  if (file.format == kRaw) return tensor.data;
  if (file.format == kNpy) return EncodeNpy(tensor);
  return EncodeText(tensor, file.format == kCsv ? ',' : file.format == kTsv ? '\t' : ' ');
}

}  // namespace narrowcast::files
