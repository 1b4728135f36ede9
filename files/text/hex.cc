// Bit patterns in hexadecimal, as Verilog's $readmemh and $writememh have them.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/text/lines.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

absl::Status TakeHexWord(std::string_view word, DataType type, std::vector<uint64_t>& codes) {
  if (word.starts_with(':'))
    return Invalid("it is an Intel HEX record; only $readmemh's format is read");
  const bool address = absl::ConsumePrefix(&word, "@");
  ABSL_ASSIGN_OR_RETURN(const uint64_t value,
                        ParseBitPattern(word, address ? DataType::kUint64 : type));
  if (!address) {
    codes.push_back(value);
  } else if (value != codes.size()) {
    return Invalid("the address is @", word, ", but the next element's is @",
                   absl::Hex(codes.size()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> ParseBitPattern(std::string_view word, DataType type) {
  uint64_t value = 0;
  if (word.empty() || !absl::ascii_isxdigit(word.front()) ||
      !absl::SimpleHexAtoi(absl::StrReplaceAll(word, {{"_", ""}}), &value)) {
    const bool unknown =
        word.find_first_not_of("0123456789abcdefABCDEF_xXzZ") == std::string_view::npos &&
        word.find_first_of("xXzZ") != std::string_view::npos && !word.starts_with("0x");
    return Invalid(Quoted(word), unknown ? " has bits that are x or z"
                                         : " is not a hexadecimal word of up to 64 bits");
  }
  const int bits = FormatOf(type).bits;
  if (bits == 64 || value >> bits == 0) return value;
  return Invalid(Quoted(word), " has more than the ", bits, " bits of ", Name(type));
}

absl::StatusOr<NamedTensor> DecodeHex(std::string_view bytes, const ReadOptions& options) {
  const DataType type = options.type;
  if (!IsValid(type))
    return Invalid("it holds bit patterns, so give their type with ", options.text.spell("type"));
  ABSL_ASSIGN_OR_RETURN(const std::string text, NormalizeText(bytes, options.text.spell));
  constexpr std::string_view kBlanks = " \t\n,";
  std::vector<uint64_t> codes;
  for (size_t at = 0; (at = text.find_first_not_of(kBlanks, at)) != std::string::npos;) {
    const std::string_view rest = std::string_view(text).substr(at);
    absl::Status status;
    if (rest.starts_with("//") || rest.starts_with('#')) {
      at = text.find('\n', at);
    } else if (const size_t end = rest.starts_with("/*") ? rest.find("*/", 2) : 0; end != 0) {
      if (end == std::string_view::npos) status = Invalid("the comment never ends");
      at += status.ok() ? end + 2 : 0;
    } else {
      const std::string_view word = rest.substr(0, rest.find_first_of(" \t\n,/#", 1));
      status = TakeHexWord(word, type, codes);
      at += word.size();
    }
    if (status.ok()) continue;
    const auto before = text.end() - std::ssize(rest);
    return Prefixed(status, "line ", 1 + std::count(text.begin(), before, '\n'), ": ");
  }
  if (codes.empty()) return Invalid("it has no numbers");
  return NamedTensor{
      .type = type, .shape = {std::ssize(codes)}, .data = engine::PackCodes(type, codes)};
}

absl::Cord EncodeHex(const NamedTensor& tensor) {
  absl::Cord packed = tensor.data;
  const auto* const data = reinterpret_cast<const uint8_t*>(packed.Flatten().data());
  const int bits = FormatOf(tensor.type).bits;
  const int64_t elements = tensor.elements();
  std::string text;
  for (int64_t i = 0; i < elements; ++i) {
    absl::StrAppendFormat(&text, "%0*x\n", (bits + 3) / 4, internal::LoadCode(data, bits, i));
  }
  return absl::Cord(std::move(text));
}

}  // namespace narrowcast::files
