#include "narrowcast/client/cli/tensor_io.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/foreign_formats.h"
#include "narrowcast/kernels/bit_copy.h"
#include "narrowcast/kernels/checks/resolve.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/spelling.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cli {
namespace {

namespace fs = std::filesystem;
using files::FileFormat;
using files::NamedTensor;
using files::Quoted;
using files::TensorFile;

absl::StatusOr<char> ParseDecimalMark(std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const size_t place, FindChoice("mark", name, {"point", "comma"}));
  return place == 0 ? '.' : ',';
}

absl::StatusOr<Shape> ParseInputShape(std::string_view text) {
  absl::StatusOr<Shape> shape = ParseShape(text);
  if (!shape.ok() || std::ranges::count_if(*shape, [](int64_t extent) { return extent < 0; }) ==
                         std::min<int64_t>(std::ranges::count(*shape, -1), 1))
    return shape;
  return Invalid(Quoted(text), " may have one -1, and no other number under 0");
}

// The device and the inode, if it is a regular file. "-" stands for `standard`.
std::optional<std::pair<dev_t, ino_t>> IdentityOf(const std::string& path, int standard) {
  struct stat status{};
  const int result = path == "-" ? fstat(standard, &status) : stat(path.c_str(), &status);
  if (result != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

absl::StatusOr<TensorFile> Read(const std::vector<std::string>& words,
                                const files::ReadOptions& options) {
  std::error_code ignored;
  const std::string& path = words.front();
  if (words.size() > 1 || (path != "-" && !fs::exists(path, ignored))) {
    ABSL_ASSIGN_OR_RETURN(NamedTensor values, files::DecodeValues(words, options.text));
    const files::TextOptions& text = options.text;
    if (options.format || text.skip_lines || text.skip_footer || !text.columns.empty()) {
      return Misuse("--input-format, --skip-lines, --skip-footer and --columns are for a file");
    }
    ABSL_RETURN_IF_ERROR(files::Reshape(options, values));
    return TensorFile{.format = FileFormat::kText, .tensors = {std::move(values)}};
  }
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, files::ReadWhole(path));
  return Prefixed(files::Decode(bytes, path, options),
                  path == "-" ? "standard input" : Quoted(path), ": ");
}

bool IsNarrowFloat(DataType type) {
  return IsValid(type) && FormatOf(type).is_float() && type != DataType::kFloat64;
}

// The type that the command can take text as, if not the text's own.
DataType DefaultTextType(const TensorArguments& arguments) {
  const bool in_float32 = arguments.operation == Operation::kQuantize ||
                          arguments.modes.value_or(Modes{}).rounding == Rounding::kAddHalfFloor;
  return in_float32 ? DataType::kFloat32 : DataType{};
}

}  // namespace

absl::StatusOr<Shape> ParseShape(std::string_view text) {
  Shape shape;
  for (const std::string_view part :
       absl::StrSplit(text, absl::ByAnyChar(",x[]() "), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(part, &shape.emplace_back())) {
      return Invalid(Quoted(text), " is not whole numbers with commas between");
    }
  }
  return shape;
}

absl::StatusOr<TensorFile> ReadInput(const TensorArguments& arguments, bool states_own_type,
                                     std::vector<std::string> members) {
  files::ReadOptions options{.text = {.skip_lines = arguments.skip_lines,
                                      .skip_footer = arguments.skip_footer,
                                      .columns = arguments.columns,
                                      .spell = FlagFor},
                             .members = std::move(members)};
  ABSL_RETURN_IF_ERROR(
      ParseOption("--decimal", arguments.decimal, ParseDecimalMark, options.text.decimal_mark));
  ABSL_RETURN_IF_ERROR(ParseOption("--from", arguments.from, ParseDataType, options.type));
  ABSL_RETURN_IF_ERROR(ParseOption("--shape", arguments.shape, ParseInputShape, options.shape));
  ABSL_RETURN_IF_ERROR(ParseOption("--input-format", arguments.input_format, files::ParseFileFormat,
                                   options.format));
  const DataType text_type = options.type == DataType{} ? DefaultTextType(arguments) : options.type;
  options.text.patterns_of = options.type;
  options.text.to_odd = IsNarrowFloat(text_type);
  ABSL_ASSIGN_OR_RETURN(TensorFile file, Read(arguments.inputs, options));
  // In an archive, it may be for just the members that are opaque.
  states_own_type |= file.format == FileFormat::kNpz &&
                     std::ranges::count(file.tensors, options.type, &NamedTensor::type) > 0;
  for (NamedTensor& tensor : file.tensors) {
    if (files::IsDecimalText(file.format)) {
      if (text_type != DataType{}) ABSL_RETURN_IF_ERROR(ReadAs(text_type, tensor));
    } else if (!states_own_type && options.type != DataType{} && options.type != tensor.type) {
      return Invalid("--from is ", Name(options.type), ", but the file says that it holds ",
                     Name(tensor.type));
    }
  }
  return file;
}

bool HasInputOptions(const TensorArguments& arguments) {
  return arguments.skip_lines || arguments.skip_footer ||
         !absl::StrCat(arguments.from, arguments.shape, arguments.input_format, arguments.decimal,
                       arguments.columns)
              .empty();
}

absl::Status CheckTableOptionsApply(const TensorArguments& arguments,
                                    std::span<const FileFormat> inputs) {
  const std::string_view given = !arguments.columns.empty()   ? "--columns"
                                 : !arguments.decimal.empty() ? "--decimal"
                                 : arguments.skip_lines       ? "--skip-lines"
                                 : arguments.skip_footer      ? "--skip-footer"
                                                              : "";
  if (given.empty() || std::ranges::any_of(inputs, files::IsTable)) return absl::OkStatus();
  return Misuse(given, " is for tables of text");
}

absl::StatusOr<engine::Tensor> ReadOptionTensor(std::string_view option, const std::string& text,
                                                DataType type) {
  absl::StatusOr<TensorFile> file =
      Read({text}, {.text = {.to_odd = IsNarrowFloat(type), .spell = FlagFor}});
  if (file.ok() && (file->tensors.size() != 1 || !IsValid(file->tensors[0].type))) {
    file = Invalid("the file must hold one tensor");
  }
  if (file.ok() && file->tensors[0].scaling) file = Invalid("it is quantized; dequantize it first");
  const absl::Status status = file.ok() ? ReadAs(type, file->tensors[0]) : file.status();
  if (!status.ok()) return Prefixed(status, option, ": ");
  const NamedTensor& tensor = file->tensors[0];
  return engine::Tensor{type, tensor.shape, tensor.data};
}

absl::Status ReadAs(DataType type, NamedTensor& tensor) {
  const int64_t count = tensor.elements();
  const char* const input = tensor.data.Flatten().data();
  // To an integer, a number that rounds differently up and down is not one.
  const bool integer = !FormatOf(type).is_float();
  std::vector<absl::Cord> results;
  for (const Rounding rounding :
       {integer ? Rounding::kFloor : Rounding::kHalfEven, Rounding::kCeil}) {
    const Cast cast{tensor.type, type, {rounding, Overflow::kError}};
    engine::Buffer output = engine::Allocate(ByteSize(type, count));
    absl::Status status = cpu::Convert(cast, input, output.get(), count).status();
    results.push_back(engine::ToCord(std::move(output), ByteSize(type, count)));
    Counts counts;
    status.Update(PatchExactIntegers(tensor, cast, results.back(), counts));
    if (!status.ok()) return Invalid(status.message().substr(0, status.message().find(';')));
    if (!integer) break;
  }
  if (results.front() != results.back())
    return Invalid("a fraction cannot be read as ", Name(type));
  tensor.type = type;
  tensor.data = results.front();
  tensor.exact_integers.clear();
  return absl::OkStatus();
}

absl::Status PatchExactIntegers(const NamedTensor& input, const Cast& cast, absl::Cord& output,
                                Counts& counts) {
  if (input.exact_integers.empty()) return absl::OkStatus();
  std::string bytes(output);
  for (const files::ExactInteger& integer : input.exact_integers) {
    Cast alone = cast.Skipping(integer.index);
    alone.from = integer.type;
    ABSL_ASSIGN_OR_RETURN(const Cast own, Resolve(alone));
    const auto* const code = reinterpret_cast<const uint8_t*>(&integer.code);
    ABSL_RETURN_IF_ERROR(cpu::internal::FindRangeError(own, code, 1));
    std::array<uint8_t, sizeof(uint64_t)> result{};
    counts += cpu::internal::ConvertGeneral(own, code, result.data(), 1);
    const internal::ByteWindow window(FormatOf(cast.to).bits, integer.index, 1);
    internal::DepositBits(window, false, result.data(),
                          reinterpret_cast<uint8_t*>(&bytes[window.offset]));
  }
  output = std::move(bytes);
  return absl::OkStatus();
}

bool WritesToStandardOutput(const TensorArguments& arguments) {
  return arguments.output.empty() || arguments.output == "-";
}

absl::Status CheckOutputSparesInputs(const Arguments& arguments) {
  const TensorArguments& tensor = arguments.tensor;
  const TlsOptions& tls = arguments.connection.client.tls;
  const auto output = IdentityOf(tensor.output.empty() ? "-" : tensor.output, STDOUT_FILENO);
  for (const auto& [what, path] : std::to_array<std::pair<std::string_view, std::string>>(
           {{"the input", tensor.inputs.front()},
            {"the file of --scale", tensor.scale},
            {"the file of --zero-point", tensor.zero_point},
            {"the file of --global-scale", tensor.global_scale},
            {"the file of --range", tensor.range},
            {"the file of --calibration", tensor.calibration},
            {"the file of --tls-ca", tls.ca},
            {"the file of --tls-cert", tls.cert},
            {"the file of --tls-key", tls.key}})) {
    if (output && output == IdentityOf(path, STDIN_FILENO)) {
      return Invalid("the output is ", what, ", which would be lost; name another file");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<FileFormat> OutputFormat(const TensorArguments& arguments, FileFormat input) {
  if (arguments.output_format.empty()) {
    ABSL_RETURN_IF_ERROR(AsMisuse(Prefixed(files::RefuseForeignName(arguments.output), "-o ",
                                           Quoted(arguments.output), ": ")));
  }
  // What comes down a pipe goes on in the same format, unless it is to be read on a terminal.
  const bool piped_through = arguments.output == "-" && isatty(STDOUT_FILENO) == 0;
  FileFormat format = WritesToStandardOutput(arguments) && !piped_through
                          ? FileFormat::kText
                          : files::FormatOfPath(arguments.output).value_or(input);
  ABSL_RETURN_IF_ERROR(
      ParseOption("--output-format", arguments.output_format, files::ParseFileFormat, format));
  return format;
}

}  // namespace narrowcast::cli
