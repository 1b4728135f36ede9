// NumPy's .npy format, versions 1 to 3.
//
// NumPy has no name for the types of ml_dtypes, and saves them as opaque bytes, one element to a
// byte or more. They are read and written so here too.
#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::files {
namespace {

constexpr size_t kMaxRank = 64;

struct Header {
  DataType type{};
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
};

// Such as "f4".
std::string CodeOf(const Format& format) {
  const char kind = !NumpyKnows(format.type)           ? 'V'
                    : format.kind == FormatKind::kBool ? 'b'
                    : format.is_float()                ? 'f'
                    : format.sign_bit != 0             ? 'i'
                                                       : 'u';
  return absl::StrCat(std::string_view(&kind, 1), ByteSize(format.type, 1));
}

absl::StatusOr<DataType> TypeOf(std::string_view code, const ReadOptions& options) {
  if (code == "f1") code = "V1";  // How ml_dtypes saves float8_e5m2.
  if (code == "V1" || code == "V2") {
    if (IsValid(options.type) && CodeOf(FormatOf(options.type)) == code) return options.type;
    return Invalid("it has ", code.substr(1),
                   "-byte elements of a type that NumPy cannot name, such as ",
                   code == "V2" ? "bfloat16" : "float8_e4m3fn", "; say which with ",
                   options.text.spell("type"));
  }
  for (const Format& format : kFormats) {
    if (CodeOf(format) != code) continue;
    // People keep such types in unsigned integers of the same size too.
    const bool viewed = code.front() == 'u' && options.type != DataType{} &&
                        !NumpyKnows(options.type) && FormatOf(options.type).bits == format.bits;
    return viewed ? options.type : format.type;
  }
  if (code.starts_with('O')) return Invalid("it holds pickled Python objects, not numbers");
  return Invalid("its dtype is ", Quoted(code),
                 ", but must be a real number of up to 64 bits, or bool");
}

absl::StatusOr<Header> ParseHeader(std::string_view text, const ReadOptions& options) {
  static const LazyRE2 kFields{R"(['"]descr['"]\s*:\s*\[)", RE2::Latin1};
  static const LazyRE2 kDescr{R"(['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]+)['"])", RE2::Latin1};
  static const LazyRE2 kOrder{R"(['"]fortran_order['"]\s*:\s*(True|False))", RE2::Latin1};
  static const LazyRE2 kShape{R"(['"]shape['"]\s*:\s*\(\s*((?:\d+L?\s*,\s*)*(?:\d+L?\s*)?)\))",
                              RE2::Latin1};
  if (RE2::PartialMatch(text, *kFields))
    return Invalid("it holds a structured array; save one field");
  std::string byte_order;
  std::string code;
  std::string order;
  std::string dimensions;
  if (!RE2::PartialMatch(text, *kDescr, &byte_order, &code) ||
      !RE2::PartialMatch(text, *kOrder, &order) || !RE2::PartialMatch(text, *kShape, &dimensions)) {
    return Invalid("its .npy header is damaged: ", Quoted(text));
  }
  ABSL_ASSIGN_OR_RETURN(const DataType type, TypeOf(code, options));
  Header header{.type = type, .big_endian = byte_order == ">", .fortran_order = order == "True"};
  for (const std::string_view extent :
       absl::StrSplit(dimensions, absl::ByAnyChar(",L"), absl::SkipWhitespace())) {
    if (header.shape.size() == kMaxRank ||
        !absl::SimpleAtoi(extent, &header.shape.emplace_back())) {
      return Invalid("its shape is absurd: ", Quoted(dimensions));
    }
  }
  return header;
}

// To row-major and little-endian.
absl::Cord Rearranged(const Header& header, std::string_view data, int64_t elements) {
  const int64_t size = ByteSize(header.type, 1);
  const Shape shape = header.fortran_order ? header.shape : Shape{elements};
  Shape strides(shape.size(), size);
  for (size_t dim = 1; dim < shape.size(); ++dim) strides[dim] = strides[dim - 1] * shape[dim - 1];
  engine::Buffer result = engine::Allocate(std::ssize(data));
  Shape index(shape.size());
  int64_t from = 0;
  for (uint8_t* to = result.get(); elements-- > 0; to += size) {
    std::memcpy(to, &data[from], size);
    if (header.big_endian) std::reverse(to, to + size);
    for (size_t dim = shape.size(); dim-- > 0;) {
      from += strides[dim];
      if (++index[dim] < shape[dim]) break;
      from -= strides[dim] * std::exchange(index[dim], 0);
    }
  }
  return engine::ToCord(std::move(result), std::ssize(data));
}

// Between one element to a byte and the packed form.
absl::Cord Repacked(absl::Cord data, int from_bits, int to_bits, int64_t elements) {
  if (from_bits == to_bits) return data;
  const auto* const input = reinterpret_cast<const uint8_t*>(data.Flatten().data());
  const uint64_t mask = (1U << std::min(from_bits, to_bits)) - 1;
  engine::Buffer result = engine::Allocate(PackedBytes(to_bits, elements));
  for (int64_t first = 0; first < elements; first += internal::kQuad) {
    const auto count = static_cast<int>(std::min<int64_t>(internal::kQuad, elements - first));
    internal::StoreQuad(result.get(), to_bits, first, count,
                        [&](int64_t i) { return internal::LoadCode(input, from_bits, i) & mask; });
  }
  return engine::ToCord(std::move(result), PackedBytes(to_bits, elements));
}

}  // namespace

bool NumpyKnows(DataType type) {
  const Format& format = FormatOf(type);
  return format.is_float() ? format.bits >= 16 && type != DataType::kBfloat16 : format.bits >= 8;
}

absl::StatusOr<NamedTensor> DecodeNpy(const absl::Cord& bytes, const ReadOptions& options) {
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  constexpr uint32_t kMaxHeaderBytes = 1U << 20U;
  std::string_view rest = bytes.TryFlat().value_or("");
  if (!rest.starts_with(kNpyMagic)) return Invalid("it does not start as a .npy file does");
  if (rest.size() < kLengthAt + sizeof(uint32_t)) return Invalid("it is truncated in its header");
  const int version = static_cast<uint8_t>(rest[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    return Invalid("its .npy version is ", version, ", not 1, 2 or 3");
  uint32_t length = 0;
  const size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  std::memcpy(&length, &rest[kLengthAt], length_bytes);
  rest.remove_prefix(kLengthAt + length_bytes);
  if (length > kMaxHeaderBytes) return Invalid("its header claims an absurd ", length, " bytes");
  if (length > rest.size()) return Invalid("it is truncated in its header");
  ABSL_ASSIGN_OR_RETURN(Header header, ParseHeader(rest.substr(0, length), options));
  rest.remove_prefix(length);

  ABSL_ASSIGN_OR_RETURN(const int64_t elements, Prefixed(ElementCount(header.shape), "its "));
  const int bits = FormatOf(header.type).bits;
  if (const int64_t needed = elements * ByteSize(header.type, 1); std::ssize(rest) != needed) {
    return Invalid(std::ssize(rest) < needed ? "it is truncated: it" : "it", " has ", rest.size(),
                   " bytes of data, but shape ", ShapeToString(header.shape), " of ",
                   Name(header.type), " needs ", needed);
  }
  absl::Cord data = header.big_endian || header.fortran_order
                        ? Rearranged(header, rest, elements)
                        : bytes.Subcord(bytes.size() - rest.size(), rest.size());
  return NamedTensor{.type = header.type,
                     .shape = std::move(header.shape),
                     .data = Repacked(std::move(data), std::max(bits, 8), bits, elements)};
}

absl::Cord EncodeNpy(const NamedTensor& tensor) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreambleBytes = 10;
  const Format& format = FormatOf(tensor.type);
  std::string header =
      absl::StrCat("{'descr': '", format.bits > 8 ? "<" : "|", CodeOf(format),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape, ", "),
                   tensor.shape.size() == 1 ? "," : "", "), }");
  header.append(kAlignment - 1 - (kPreambleBytes + header.size()) % kAlignment, ' ') += '\n';
  const std::string preamble = {1, 0, static_cast<char>(header.size()),
                                static_cast<char>(header.size() >> 8U)};
  absl::Cord file(absl::StrCat(kNpyMagic, preamble, header));
  file.Append(Repacked(tensor.data, format.bits, std::max(format.bits, 8), tensor.elements()));
  return file;
}

}  // namespace narrowcast::files
