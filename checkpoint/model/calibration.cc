#include "narrowcast/checkpoint/model/calibration.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

constexpr std::string_view kCalibrationKey = "narrowcast-calibration";

// The file has the first bytes of some of the model's tensors.
absl::Status CheckModel(const files::Json& samples, const Source& source) {
  if (!samples.is_object() || samples.empty())
    return Invalid("it does not say which model it is for");
  for (const auto& [name, sample] : samples.items()) {
    const std::string wanted = files::StringOf(sample);
    const TensorInfo* const tensor = source.Find(name);
    if (tensor == nullptr) {
      return Invalid("it was made for another model, which has the tensor ", files::Quoted(name));
    }
    std::string start(std::min(std::ssize(wanted) / 2, tensor->bytes), '\0');
    ABSL_RETURN_IF_ERROR(source.NewReader()->Read(*tensor, 0, BytesOf<char>(start)));
    if (absl::BytesToHexString(start) == wanted) continue;
    return Invalid("it was made for another model, in which ", files::Quoted(name), " differs");
  }
  return absl::OkStatus();
}

// As for a layer that no token has reached. Any other shows itself within its first bytes.
absl::StatusOr<bool> IsAllZeros(const files::File& file, const files::SafetensorsEntry& entry) {
  std::array<float, 1024> values{};
  for (int64_t done = 0; done < entry.bytes; done += sizeof(values)) {
    const int64_t bytes = std::min<int64_t>(sizeof(values), entry.bytes - done);
    ABSL_RETURN_IF_ERROR(file.ReadInto(entry.offset + done, BytesOf<float>(values).first(bytes)));
    if (std::ranges::any_of(values, [](float value) { return value != 0; })) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<Calibration> Calibration::Open(const std::filesystem::path& path,
                                              const Source& source) {
  ABSL_ASSIGN_OR_RETURN(files::File file, files::File::Open(path, O_RDONLY | O_NONBLOCK));
  Calibration calibration(std::move(file));
  ABSL_ASSIGN_OR_RETURN(const files::SafetensorsHeader header,
                        files::ReadSafetensorsHeader(calibration.file_));
  const auto text = header.metadata.find(std::string(kCalibrationKey));
  if (text == header.metadata.end()) return Invalid("it was not written by narrowcast-calibrate");
  ABSL_ASSIGN_OR_RETURN(const files::Json about,
                        files::ParseJsonObject(text->second, kCalibrationKey));
  if (const files::Json& version = files::At(about, "version"); version != 1) {
    return Invalid("it has format version ", files::Quoted(files::Dump(version)),
                   ", but this Narrowcast reads version 1; upgrade it");
  }
  ABSL_RETURN_IF_ERROR(CheckModel(files::At(about, "samples"), source));
  for (const files::SafetensorsEntry& entry : header.entries) {
    if (entry.type != DataType::kFloat32) {
      return Invalid("tensor ", files::Quoted(entry.name), " is not float32");
    }
    ABSL_ASSIGN_OR_RETURN(const bool zeros, IsAllZeros(calibration.file_, entry));
    calibration.entries_[entry.name] = zeros ? std::nullopt : std::optional(entry);
  }
  for (const auto& [name, other] : files::At(about, "same").items()) {
    const auto found = calibration.entries_.find(files::StringOf(other));
    if (found == calibration.entries_.end()) {
      return Invalid("it has no tensor ", files::Quoted(files::StringOf(other)));
    }
    calibration.entries_.emplace(name, found->second);
  }
  return calibration;
}

// An expert of a stack goes by the stack's name and then its own number.
const files::SafetensorsEntry* Calibration::Find(const Weight& weight, int64_t matrix) const {
  static const LazyRE2 kExpertNumber{R"(\.experts\.(\d+)\.)"};
  std::string name = weight.name;
  if (!weight.stack.empty() && RE2::PartialMatch(weight.name, *kExpertNumber, &matrix)) {
    name = absl::StrCat(weight.stack, ".", matrix);
  } else if (weight.shape.size() == 3) {
    absl::StrAppend(&name, ".", matrix);
  }
  const auto found = entries_.find(name);
  return found == entries_.end() || !found->second ? nullptr : &*found->second;
}

absl::Status Calibration::ReadInto(const files::SafetensorsEntry& entry,
                                   std::span<uint8_t> bytes) const {
  return file_.ReadInto(entry.offset, bytes);
}

absl::Status Calibration::CheckUnchanged() const {
  if (file_.Stamp() == stamp_) return absl::OkStatus();
  return absl::AbortedError("the calibration has changed during the run; run it again");
}

}  // namespace narrowcast::checkpoint
