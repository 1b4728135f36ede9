// Any bytes as a file of each format. What is read must be consistent, and survive a round trip.
#include "absl/log/check.h"
#include "narrowcast/files/json.h"
#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {
namespace {

void CheckFile(const absl::Cord& bytes, const ReadOptions& options) {
  const absl::StatusOr<TensorFile> file = Decode(bytes, "", options);
  if (!file.ok()) return;
  for (const NamedTensor& tensor : file->tensors) {
    if (IsValid(tensor.type))
      CHECK(std::cmp_equal(tensor.data.size(), ByteSize(tensor.type, tensor.elements())));
  }
  absl::StatusOr<absl::Cord> encoded = Encode(*file);
  if (!encoded.ok() || file->format == FileFormat::kRaw) return;
  encoded->Flatten();
  if (IsDecimalText(file->format)) {  // Whole numbers may come back as another type.
    const TensorFile again =
        Decode(*encoded, "", {.format = file->format, .text = {.skip_lines = 0}}).value();
    CHECK_EQ(again.tensors.front().elements(), file->tensors.front().elements());
    return;
  }
  const TensorFile again =
      Decode(*encoded, "", {.format = file->format, .type = options.type}).value();
  CHECK_EQ(again.tensors.size(), file->tensors.size());
  for (size_t i = 0; i < again.tensors.size(); ++i) {
    CHECK(again.tensors[i].shape == file->tensors[i].shape &&
          again.tensors[i].data == file->tensors[i].data);
  }
}

void CheckConfig(std::string_view text) {
  if (!ParseJsonObject(text, "").ok()) return;
  CHECK(At(ParseJsonObject(WithMember(text, "key", 1), "").value(), "key") == 1);
}

}  // namespace
}  // namespace narrowcast::files

// The first byte picks the options.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace narrowcast;
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data + 1), size - 1);
  const absl::Cord bytes = absl::MakeCordFromExternal(text, [] {});
  const std::array marks = {'\0', '.', ','};
  const auto type = static_cast<DataType>(data[0] % (kFormats.size() + 1));
  files::ReadOptions options{.type = type,
                             .text = {.decimal_mark = marks[data[0] % marks.size()],
                                      .patterns_of = type,
                                      .to_odd = data[0] >= 128}};
  files::CheckFile(bytes, options);
  // These two are never told by their content.
  for (const files::FileFormat format : {files::FileFormat::kHex, files::FileFormat::kJson}) {
    files::CheckFile(bytes, {.format = format, .type = type});
  }
  options.text.columns = text.substr(0, text.find('\n'));
  files::CheckFile(bytes, options);
  files::CheckConfig(text);
  return 0;
}
