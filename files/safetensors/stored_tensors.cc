// Whole .safetensors files, with what that format cannot say in their "narrowcast" metadata: which
// tensors are packed, and which are quantized. docs/cli.md describes it.
#include <algorithm>
#include <array>
#include <utility>

#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/json.h"
#include "narrowcast/files/safetensors/header.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

constexpr std::string_view kKey = "narrowcast";
constexpr int kFormatVersion = 1;

// The tensors that go with a quantized one, under its name and a suffix.
struct Companion {
  std::string_view suffix;
  std::optional<engine::Tensor> engine::Scaling::* member;
};

using engine::Scaling;
constexpr auto kCompanions = std::to_array<Companion>({{".scale", &Scaling::scale},
                                                       {".zero_point", &Scaling::zero_point},
                                                       {".global_scale", &Scaling::global_scale}});

using TensorsByName = std::map<std::string, NamedTensor>;

absl::Status Damaged(const std::string& name) {
  return Invalid("its narrowcast metadata does not fit tensor ", Quoted(name));
}

absl::Status Unpack(const std::string& name, const Json& entry, TensorsByName& tensors) {
  const auto found = tensors.find(name);
  const absl::StatusOr<DataType> type = ParseDataType(StringOf(At(entry, "dtype")));
  const Shape shape = IntegersOf(At(entry, "shape")).value_or(Shape{-1});
  const absl::StatusOr<int64_t> elements = ElementCount(shape);
  if (found == tensors.end() || found->second.type != DataType::kUint8 || !type.ok() ||
      !elements.ok() || std::cmp_not_equal(found->second.data.size(), ByteSize(*type, *elements))) {
    return Damaged(name);
  }
  found->second.type = *type;
  found->second.shape = shape;
  return absl::OkStatus();
}

// Of a type that we know, and with no scales of its own yet.
bool IsPlain(const TensorsByName& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found != tensors.end() && IsValid(found->second.type) && !found->second.scaling;
}

absl::Status AttachScales(const std::string& name, const Json& entry, TensorsByName& tensors) {
  const std::optional<Shape> block_shape = IntegersOf(At(entry, "block_shape"));
  const absl::StatusOr<DataType> source = ParseDataType(StringOf(At(entry, "source_dtype")));
  if (!IsPlain(tensors, name) || !block_shape || !source.ok() || !At(entry, "with").is_array()) {
    return Damaged(name);
  }
  Scaling scaling{.block_shape = *block_shape};
  for (const Json& suffix : At(entry, "with")) {
    const auto* const companion =
        std::ranges::find(kCompanions, StringOf(suffix), &Companion::suffix);
    const std::string stored_name = name + StringOf(suffix);
    if (companion == kCompanions.end() || !IsPlain(tensors, stored_name)) return Damaged(name);
    const auto stored = tensors.extract(stored_name);
    const NamedTensor& tensor = stored.mapped();
    scaling.*companion->member = engine::Tensor{tensor.type, tensor.shape, tensor.data};
  }
  if (!scaling.scale) return Damaged(name);
  tensors[name].scaling = std::move(scaling);
  tensors[name].source_type = *source;
  return absl::OkStatus();
}

absl::Status ApplyMetadata(std::string_view text, TensorsByName& tensors) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJsonObject(text, "its narrowcast metadata"));
  if (At(json, "version") != kFormatVersion) {
    return Invalid("its narrowcast metadata has version ", Quoted(Dump(At(json, "version"))),
                   ", but this release reads up to ", kFormatVersion, "; upgrade it");
  }
  for (const auto& [name, entry] : At(json, "packed").items()) {
    ABSL_RETURN_IF_ERROR(Unpack(name, entry, tensors));
  }
  for (const auto& [name, entry] : At(json, "quantized").items()) {
    ABSL_RETURN_IF_ERROR(AttachScales(name, entry, tensors));
  }
  return absl::OkStatus();
}

class Encoder {
 public:
  void Add(const NamedTensor& tensor) {
    Store(tensor);
    if (!tensor.scaling) return;
    Json& entry = notes_["quantized"][tensor.name];
    entry["block_shape"] = tensor.scaling->block_shape;
    entry["source_dtype"] = Name(tensor.source_type);
    for (const Companion& companion : kCompanions) {
      const std::optional<engine::Tensor>& given = *tensor.scaling.*companion.member;
      if (!given) continue;
      entry["with"].push_back(companion.suffix);
      Store({.name = absl::StrCat(tensor.name, companion.suffix),
             .type = given->type,
             .shape = given->shape,
             .data = given->data});
    }
  }

  absl::StatusOr<absl::Cord> Finish(const std::map<std::string, std::string>& metadata) {
    header_.metadata = metadata;
    if (!notes_.empty()) {
      notes_["version"] = kFormatVersion;
      header_.metadata[std::string(kKey)] = Dump(notes_);
    }
    ABSL_ASSIGN_OR_RETURN(std::string start, LayOutSafetensors(header_));
    absl::Cord file(std::move(start));
    for (const SafetensorsEntry& entry : header_.entries) file.Append(data_[entry.name]);
    return file;
  }

 private:
  void Store(const NamedTensor& tensor) {
    const auto bytes = static_cast<int64_t>(tensor.data.size());
    data_[tensor.name] = tensor.data;
    if (!tensor.foreign_type.empty()) {
      header_.entries.push_back({{tensor.name, {}, tensor.shape, bytes, tensor.foreign_type}});
    } else if (FormatOf(tensor.type).bits >= 8 && HasSpelling(tensor.type)) {
      header_.entries.push_back({TensorInfo::Of(tensor.name, tensor.type, tensor.shape)});
    } else {  // As bytes, which every loader can open.
      header_.entries.push_back({TensorInfo::Of(tensor.name, DataType::kUint8, {bytes})});
      notes_["packed"][tensor.name] = {{"dtype", Name(tensor.type)}, {"shape", tensor.shape}};
    }
  }

  SafetensorsHeader header_;
  std::map<std::string, absl::Cord> data_;
  Json notes_;
};

}  // namespace

absl::StatusOr<TensorFile> DecodeSafetensors(const absl::Cord& bytes) {
  const std::string_view flat = bytes.TryFlat().value_or("");
  ABSL_ASSIGN_OR_RETURN(SafetensorsHeader header, ParseSafetensorsHeader(flat, std::ssize(flat)));
  TensorsByName tensors;
  for (const SafetensorsEntry& entry : header.entries) {
    tensors[entry.name] = {.name = entry.name,
                           .type = entry.type,
                           .foreign_type = entry.foreign_type,
                           .shape = entry.shape,
                           .data = bytes.Subcord(entry.offset, entry.bytes)};
  }
  if (const auto ours = header.metadata.extract(std::string(kKey))) {
    ABSL_RETURN_IF_ERROR(ApplyMetadata(ours.mapped(), tensors));
  }
  TensorFile file{.format = FileFormat::kSafetensors, .metadata = std::move(header.metadata)};
  for (auto& [name, tensor] : tensors) file.tensors.push_back(std::move(tensor));
  return file;
}

absl::StatusOr<absl::Cord> EncodeSafetensors(const TensorFile& file) {
  Encoder encoder;
  for (const NamedTensor& tensor : file.tensors) encoder.Add(tensor);
  return encoder.Finish(file.metadata);
}

}  // namespace narrowcast::files
