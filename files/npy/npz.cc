// NumPy's .npz format: a zip archive with a .npy file for each tensor.
#include <zip.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "absl/strings/strip.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/foreign_formats.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

constexpr std::string_view kMemberSuffix = ".npy";

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

ZipSource SourceOf(std::string_view bytes) {
  return {zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free};
}

absl::StatusOr<Archive> OpenArchive(const ZipSource& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error), zip_discard);
  const absl::Status failure =
      Invalid("it is not a whole zip archive: ", zip_error_strerror(&error));
  zip_error_fini(&error);
  if (archive == nullptr) return failure;
  zip_source_keep(source.get());  // The archive has taken the first reference.
  return archive;
}

// By the sizes that the archive states, past which no member is read. They are added up, since
// members may share their compressed bytes.
absl::Status CheckInflation(const std::vector<zip_stat_t>& members, uint64_t file_size) {
  constexpr uint64_t kAlwaysRead = 256 * kMiB;
  constexpr uint64_t kMostInflation = 100;
  uint64_t total = 0;
  for (const zip_stat_t& member : members) total += std::min(member.size, UINT64_MAX - total);
  if (total > std::max(kAlwaysRead, kMostInflation * file_size)) {
    return Invalid("its ", file_size, " bytes would inflate to ", total, ", but the limit is ",
                   kMostInflation, " times its size, or ", FormatByteCount(kAlwaysRead),
                   " if that is more; unzip it, or save it with numpy.savez");
  }
  return CheckFitsInMemory(total, "it");
}

absl::StatusOr<absl::Cord> ReadMember(zip_t* archive, const zip_stat_t& member) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (file == nullptr) return Invalid(zip_strerror(archive));
  const auto size = static_cast<int64_t>(member.size);
  engine::Buffer data = engine::AllocateOnHugePages(size);
  // The checksum is compared on reading past the end.
  if (char past = 0;
      zip_fread(file.get(), data.get(), size) != size || zip_fread(file.get(), &past, 1) != 0) {
    return Invalid("it is damaged: ", zip_file_strerror(file.get()));
  }
  return engine::ToCord(std::move(data), size);
}

absl::Status RefuseOtherArchives(const std::vector<zip_stat_t>& members) {
  for (const zip_stat_t& member : members) {
    const std::string_view name = member.name;
    if (name.ends_with(kMemberSuffix)) continue;
    if (name.ends_with("data.pkl")) return RefuseFormat("a PyTorch pickle");
    if (name == "[Content_Types].xml" || name == "mimetype") return RefuseFormat("a spreadsheet");
    return Invalid("it is a zip archive, but its member ", Quoted(name), " is no .npy file");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorFile> DecodeNpz(std::string_view bytes, const ReadOptions& options) {
  const ZipSource source = SourceOf(bytes);
  ABSL_ASSIGN_OR_RETURN(const Archive archive, OpenArchive(source, ZIP_RDONLY));
  std::vector<zip_stat_t> members(zip_get_num_entries(archive.get(), 0));
  for (size_t i = 0; i < members.size(); ++i) {
    if (zip_stat_index(archive.get(), i, 0, &members[i]) != 0)
      return Invalid(zip_strerror(archive.get()));
  }
  ABSL_RETURN_IF_ERROR(RefuseOtherArchives(members));
  const auto unwanted = [&](const zip_stat_t& member) {
    return std::ranges::count(options.members, absl::StripSuffix(member.name, kMemberSuffix)) == 0;
  };
  if (!std::ranges::all_of(members, unwanted)) std::erase_if(members, unwanted);
  ABSL_RETURN_IF_ERROR(CheckInflation(members, bytes.size()));
  TensorFile file{.format = FileFormat::kNpz};
  for (const zip_stat_t& member : members) {
    const absl::StatusOr<absl::Cord> data = ReadMember(archive.get(), member);
    absl::StatusOr<NamedTensor> tensor = data.ok() ? DecodeNpy(*data, options) : data.status();
    if (!tensor.ok()) return Prefixed(tensor.status(), Quoted(member.name), ": ");
    tensor->name = absl::StripSuffix(member.name, kMemberSuffix);
    file.tensors.push_back(*std::move(tensor));
  }
  return file;
}

absl::StatusOr<absl::Cord> EncodeNpz(const TensorFile& file) {
  // Midnight on the first day that the format has, so that the same tensors give the same bytes.
  constexpr uint16_t kFirstDosDate = 1U << 5U | 1U;
  const ZipSource source = SourceOf({});
  ABSL_ASSIGN_OR_RETURN(Archive archive, OpenArchive(source, ZIP_TRUNCATE));
  std::deque<absl::Cord> members;  // The library reads them only when it closes.
  for (const NamedTensor& tensor : file.tensors) {
    ZipSource data = SourceOf(members.emplace_back(EncodeNpy(tensor)).Flatten());
    const std::string name = absl::StrCat(tensor.name, kMemberSuffix);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), data.get(), ZIP_FL_ENC_UTF_8);
    if (index < 0)
      return Invalid("tensor ", Quoted(tensor.name), ": ", zip_strerror(archive.get()));
    static_cast<void>(data.release());  // NOLINT(bugprone-unused-return-value): the archive has it.
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    zip_file_set_dostime(archive.get(), index, 0, kFirstDosDate, 0);
  }
  if (zip_close(archive.get()) != 0) return absl::InternalError(zip_strerror(archive.get()));
  static_cast<void>(archive.release());  // NOLINT(bugprone-unused-return-value): closing freed it.

  zip_stat_t whole;
  if (zip_source_stat(source.get(), &whole) != 0 || zip_source_open(source.get()) != 0) {
    return absl::InternalError("the archive cannot be read back");
  }
  engine::Buffer bytes = engine::AllocateOnHugePages(static_cast<int64_t>(whole.size));
  const int64_t size = zip_source_read(source.get(), bytes.get(), whole.size);
  zip_source_close(source.get());
  if (std::cmp_not_equal(size, whole.size))
    return absl::InternalError("the archive cannot be read back");
  return engine::ToCord(std::move(bytes), size);
}

}  // namespace narrowcast::files
