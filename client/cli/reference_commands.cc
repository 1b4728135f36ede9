// vectors and identify, which check a device against the reference.
#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>

#include "narrowcast/client/cli/report.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/client/cli/tensor_requests.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/reference/identify.h"
#include "narrowcast/reference/vectors.h"

namespace narrowcast::cli {
namespace {

// In a file that holds both.
constexpr std::string_view kInputsName = "input";
constexpr std::string_view kExpectedName = "expected";

absl::Status WriteTensors(const std::string& path, const files::TensorFile& file) {
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, files::Encode(file));
  return files::WriteAtomically(path, bytes);
}

// "v.hex" gives "v.expected.hex".
std::string ExpectedPath(std::filesystem::path inputs) {
  return inputs.replace_extension(absl::StrCat(kExpectedName, inputs.extension().string()));
}

absl::StatusOr<engine::Tensor> ReadSide(TensorArguments arguments, bool outputs,
                                        files::FileFormat& format) {
  arguments.inputs = {arguments.inputs[outputs ? 1 : 0]};
  const std::string& path = arguments.inputs[0];
  if (outputs) arguments.from = arguments.to;
  // Else it would be taken for numbers.
  if (std::error_code ignored; path != "-" && !std::filesystem::exists(path, ignored)) {
    return Invalid("there is no file ", files::Quoted(path));
  }
  std::vector<std::string> names = {std::string(outputs ? kExpectedName : kInputsName)};
  if (outputs) names.emplace_back("output");
  const absl::StatusOr<files::TensorFile> file =
      ReadInput(arguments, /*states_own_type=*/true, names);
  if (!file.ok())
    return Prefixed(file.status(), outputs ? "the outputs, whose type is --to: " : "");
  format = file->format;
  if (files::IsDecimalText(format) && arguments.from.empty()) {
    return Invalid(files::Quoted(path), " is text, so give its type with ",
                   outputs ? "--to" : "--from");
  }
  for (const files::NamedTensor& tensor : file->tensors) {
    const bool named = std::ranges::count(names, tensor.name) > 0;
    if ((file->tensors.size() > 1 && !named) || !IsValid(tensor.type)) continue;
    if (!arguments.from.empty() &&
        ParseDataType(arguments.from).value_or(DataType{}) != tensor.type) {
      return Invalid(files::Quoted(path), " holds ", Name(tensor.type), ", not ", arguments.from);
    }
    return engine::Tensor{tensor.type, tensor.shape, tensor.data};
  }
  return Invalid(files::Quoted(path), " must hold one tensor, or one named ",
                 outputs ? "output or expected" : kInputsName);
}

}  // namespace

absl::Status RunVectorsCommand(const Arguments& arguments) {
  const TensorArguments& tensor = arguments.tensor;
  reference::Pair pair;
  ABSL_RETURN_IF_ERROR(ParseOption("--from", tensor.from, ParseDataType, pair.from));
  ABSL_RETURN_IF_ERROR(ParseOption("--to", tensor.to, ParseDataType, pair.to));
  const absl::StatusOr<RequestMaker> maker = RequestMaker::Parse(tensor);
  if (!maker.ok()) return AsMisuse(maker.status());
  ABSL_ASSIGN_OR_RETURN(const files::FileFormat format,
                        OutputFormat(tensor, files::FileFormat::kHex));
  const engine::Tensor inputs = reference::TensorOf(pair.from, reference::VectorsFor(pair));
  files::TensorFile file{format,
                         {{.name = std::string(kInputsName),
                           .type = pair.from,
                           .shape = inputs.shape,
                           .data = inputs.data}}};
  const std::string path = tensor.output.empty() ? "-" : tensor.output;
  files::Json summary = {{"count", inputs.shape[0]}, {"inputs", path}};
  if (arguments.json && path == "-") return Misuse("--json needs -o");

  if (tensor.modes || !arguments.expected.empty()) {
    ABSL_ASSIGN_OR_RETURN(const engine::Request request, maker->For(file.tensors[0]));
    // We chose the inputs, so only the options can be at fault.
    const absl::StatusOr<engine::Result> result = engine::CpuConverter().Convert(request);
    if (!result.ok()) return AsMisuse(result.status());
    const files::NamedTensor expected{.name = std::string(kExpectedName),
                                      .type = pair.to,
                                      .shape = inputs.shape,
                                      .data = result->output.data};
    if (request.seed) summary["seed"] = *request.seed;
    if (arguments.expected.empty() && files::HoldsSeveral(format)) {
      file.tensors.push_back(expected);
      summary["expected"] = path;
    } else {
      if (arguments.expected.empty() && path == "-")
        return Misuse("give -o or --expected for the outputs");
      TensorArguments beside = tensor;
      beside.output = arguments.expected.empty() ? ExpectedPath(path) : arguments.expected;
      if (std::filesystem::weakly_canonical(beside.output) ==
          std::filesystem::weakly_canonical(path)) {
        return Misuse("--expected and -o name the same file");
      }
      ABSL_ASSIGN_OR_RETURN(const files::FileFormat own, OutputFormat(beside, format));
      ABSL_RETURN_IF_ERROR(WriteTensors(beside.output, {own, {expected}}));
      summary["expected"] = beside.output;
    }
  }
  ABSL_RETURN_IF_ERROR(WriteTensors(path, file));
  if (arguments.json) {
    PrintJson(summary);
    return absl::OkStatus();
  }
  std::cerr << inputs.shape[0] << " inputs of " << Name(pair.from);
  if (summary.contains("expected")) {
    std::cerr << "; the expected outputs are in "
              << files::Quoted(files::StringOf(summary["expected"]));
  }
  if (summary.contains("seed")) std::cerr << ", for --seed " << summary["seed"];
  std::cerr << '\n';
  return absl::OkStatus();
}

absl::StatusOr<bool> RunIdentifyCommand(const Arguments& arguments) {
  std::array<files::FileFormat, 2> formats{};
  ABSL_ASSIGN_OR_RETURN(const engine::Tensor inputs, ReadSide(arguments.tensor, false, formats[0]));
  ABSL_ASSIGN_OR_RETURN(const engine::Tensor outputs, ReadSide(arguments.tensor, true, formats[1]));
  ABSL_RETURN_IF_ERROR(CheckTableOptionsApply(arguments.tensor, formats));
  ABSL_ASSIGN_OR_RETURN(const files::Json report, reference::Identify(inputs, outputs));
  if (arguments.json) {
    PrintJson(report);
  } else {
    std::cout << files::StringOf(report["text"]);
  }
  return !report["matches"].empty();
}

}  // namespace narrowcast::cli
