#include "narrowcast/checkpoint/folder/journal.h"

#include <algorithm>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

std::string FormatError(const QuantizationError& error) {
  return absl::StrFormat("%.17g %.17g %.17g", error.max_abs_error, error.signal_energy,
                         error.noise_energy);
}

}  // namespace

absl::StatusOr<uint64_t> DigestOf(const Step& step, const QuantizationError& error,
                                  TensorReader& outputs, PieceBuffer& buffer) {
  constexpr int64_t kReadBytes = 256 * kKiB;
  const std::string claim = absl::StrCat(step.input.name, " ", FormatError(error));
  uint64_t digest = XXH3_64bits(claim.data(), claim.size());
  for (const TensorInfo& output : step.output.tensors) {
    for (int64_t done = 0; done < output.bytes; done += kReadBytes) {
      const std::span<uint8_t> bytes = buffer.Take(std::min(kReadBytes, output.bytes - done));
      ABSL_RETURN_IF_ERROR(outputs.Read(output, done, bytes));
      digest = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest);
    }
  }
  return digest;
}

std::string FormatEntries(const JournalEntries& entries) {
  std::string lines;
  for (const auto& [step, entry] : entries) {
    absl::StrAppend(&lines, step, " ", FormatError(entry.error), " ", entry.digest, "\n");
  }
  return lines;
}

JournalEntries ParseEntries(std::string_view text) {
  JournalEntries entries;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    int64_t step = 0;
    JournalEntry entry;
    if (fields.size() == 5 && absl::SimpleAtoi(fields[0], &step) &&
        absl::SimpleAtod(fields[1], &entry.error.max_abs_error) &&
        absl::SimpleAtod(fields[2], &entry.error.signal_energy) &&
        absl::SimpleAtod(fields[3], &entry.error.noise_energy) &&
        absl::SimpleAtoi(fields[4], &entry.digest)) {
      entries[step] = entry;
    }
  }
  return entries;
}

}  // namespace narrowcast::checkpoint
