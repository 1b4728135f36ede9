// convert, quantize and dequantize, for a file or for numbers.
#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/input_watch.h"
#include "narrowcast/client/cli/report.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/client/cli/tensor_requests.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/json.h"
#include "narrowcast/files/name_patterns.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cli {
namespace {

using files::FileFormat;
using files::NamedTensor;
using files::Quoted;
using files::TensorFile;

struct Outcome {
  const NamedTensor* tensor = nullptr;
  DataType from{};
  Counts counts;
  std::optional<QuantizationError> error;
  std::string device;
  std::optional<uint64_t> seed;
};

absl::StatusOr<std::vector<NamedTensor*>> Select(TensorFile& file,
                                                 const std::vector<std::string>& names,
                                                 const RequestMaker& maker) {
  absl::StatusOr<files::NamePatterns> patterns = files::NamePatterns::Parse(names);
  if (!patterns.ok()) return AsMisuse(patterns.status());
  std::vector<NamedTensor*> chosen;
  for (NamedTensor& tensor : file.tensors) {
    const bool wanted = names.empty() ? file.tensors.size() == 1 || maker.Suits(tensor)
                                      : patterns->Matches(tensor.name);
    if (!wanted) continue;
    ABSL_RETURN_IF_ERROR(maker.CheckOptionsApply(tensor));
    chosen.push_back(&tensor);
  }
  if (const std::vector<std::string> unused = patterns->Unused(); !unused.empty()) {
    return Invalid("--tensor ", Quoted(unused.front()), " matches no tensor");
  }
  if (chosen.empty())
    return Invalid("the file has no tensor for this command; name one with --tensor");
  return chosen;
}

// Before any work, so that none is wasted.
absl::Status CheckOutputFits(const Arguments& arguments, FileFormat format, size_t chosen) {
  const TensorArguments& tensor = arguments.tensor;
  if (arguments.json && WritesToStandardOutput(tensor))
    return Misuse("--json needs -o, since both would be on standard output");
  if (format == FileFormat::kSafetensors) return absl::OkStatus();
  if (chosen > 1 && !files::HoldsSeveral(format))
    return Invalid("there are ", chosen,
                   " tensors; write a .safetensors or .npz file, or pick one with --tensor");
  const bool shown = WritesToStandardOutput(tensor) && format == FileFormat::kText;
  if (tensor.operation == Operation::kQuantize && tensor.scale.empty() && tensor.range.empty() &&
      !shown) {
    return Misuse(
        "only a .safetensors file can keep the scales; write one, or give --scale or --range");
  }
  return absl::OkStatus();
}

// Those that are not chosen are copied, and must lose nothing by it.
absl::Status CheckCopiesFitNpz(const TensorFile& file, const std::vector<NamedTensor*>& chosen) {
  for (const NamedTensor& tensor : file.tensors) {
    if ((!tensor.scaling && IsValid(tensor.type)) || std::ranges::count(chosen, &tensor) > 0)
      continue;
    return Invalid("a .npz file cannot hold tensor ", Quoted(tensor.name),
                   "; write a .safetensors file");
  }
  return absl::OkStatus();
}

absl::StatusOr<Outcome> Convert(const Connection& connection, const RequestMaker& maker,
                                NamedTensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(const engine::Request request, maker.For(tensor));
  ABSL_RETURN_IF_ERROR(
      files::CheckFitsInMemory(ByteSize(request.to, tensor.elements()), "the output"));
  const absl::StatusOr<engine::Result> result = connection.converter->Convert(request);
  if (!result.ok()) return connection.Explain(result.status());
  const Cast cast{tensor.type, request.to, request.modes, request.seed.value_or(0)};
  Outcome outcome{.tensor = &tensor,
                  .from = tensor.type,
                  .counts = result->counts,
                  .error = result->error,
                  .device = result->device,
                  .seed = request.seed};
  tensor.data = result->output.data;
  ABSL_RETURN_IF_ERROR(PatchExactIntegers(tensor, cast, tensor.data, outcome.counts));
  tensor.source_type = std::exchange(tensor.type, cast.to);
  tensor.scaling = result->scaling;
  return outcome;
}

// For an output that cannot hold them.
void PrintScales(const engine::Scaling& scaling) {
  const auto print = [](std::string_view label, const engine::Tensor& values) {
    constexpr int64_t kMostShown = 64;
    const int64_t count = ElementCount(values.shape).value_or(0);
    const absl::Cord text = files::EncodeText(
        {.type = values.type, .shape = {1, std::min(count, kMostShown)}, .data = values.data}, ' ');
    std::cerr << label
              << (count > kMostShown ? absl::StrCat(", the first ", kMostShown, " of ", count) : "")
              << ": " << text;
  };
  print("scale", *scaling.scale);
  if (scaling.zero_point) print("zero point", *scaling.zero_point);
  if (scaling.global_scale) print("global scale", *scaling.global_scale);
}

void PrintSummary(const std::vector<Outcome>& outcomes, const TensorFile& file,
                  const Connection& connection) {
  for (const Outcome& outcome : outcomes) {
    const NamedTensor& tensor = *outcome.tensor;
    if (file.tensors.size() > 1) std::cerr << files::Printable(tensor.name) << ": ";
    std::cerr << absl::StrFormat("%s %s to %s on %s: %d overflowed, %d NaN", Name(outcome.from),
                                 ShapeToString(tensor.shape), Name(tensor.type),
                                 connection.Where(outcome.device), outcome.counts.overflow,
                                 outcome.counts.nan);
    if (outcome.error) {
      std::cerr << absl::StrFormat(", largest error %.4g, SNR %.1f dB",
                                   outcome.error->max_abs_error, outcome.error->snr_db());
    }
    if (outcome.seed) std::cerr << ", seed " << *outcome.seed;
    std::cerr << '\n';
    if (tensor.scaling && file.format != FileFormat::kSafetensors) PrintScales(*tensor.scaling);
  }
  for (const std::string& note : file.notes) std::cerr << "note: " << note << '\n';
}

void PrintAsJson(const std::vector<Outcome>& outcomes, const TensorFile& file,
                 const Connection& connection) {
  files::Json json = {{"where", connection.place}, {"notes", file.notes}};
  for (const Outcome& outcome : outcomes) {
    files::Json& entry = json["tensors"].emplace_back();
    entry = {{"name", outcome.tensor->name},   {"shape", outcome.tensor->shape},
             {"from", Name(outcome.from)},     {"to", Name(outcome.tensor->type)},
             {"device", outcome.device},       {"overflow_count", outcome.counts.overflow},
             {"nan_count", outcome.counts.nan}};
    if (outcome.seed) entry["seed"] = *outcome.seed;
    if (!outcome.error) continue;
    entry["max_abs_error"] = outcome.error->max_abs_error;
    entry["snr_db"] = outcome.error->snr_db();
  }
  PrintJson(json);
}

absl::Status Write(const TensorArguments& arguments, const InputWatch& input, TensorFile& file,
                   const std::vector<NamedTensor*>& chosen) {
  if (files::HoldsSeveral(file.format) && chosen.size() < file.tensors.size()) {
    file.notes.push_back(absl::StrCat(file.tensors.size() - chosen.size(),
                                      " other tensors were copied as they are"));
  }
  const DataType type = chosen.front()->type;
  const bool for_numpy = file.format == FileFormat::kNpy || file.format == FileFormat::kNpz;
  if (for_numpy && !files::NumpyKnows(type)) {
    file.notes.push_back(absl::StrCat("NumPy loads the file as opaque bytes; call .view(ml_dtypes.",
                                      Name(type), ") on it"));
  }
  ABSL_ASSIGN_OR_RETURN(
      const absl::Cord bytes,
      files::Encode(files::HoldsSeveral(file.format)
                        ? file
                        : TensorFile{.format = file.format, .tensors = {*chosen.front()}}));
  ABSL_RETURN_IF_ERROR(input.CheckUnchanged());
  return files::WriteAtomically(arguments.output.empty() ? "-" : arguments.output, bytes);
}

}  // namespace

absl::Status RunTensorCommand(const Arguments& arguments) {
  const absl::StatusOr<RequestMaker> maker = RequestMaker::Parse(arguments.tensor);
  if (!maker.ok()) return AsMisuse(maker.status());
  ABSL_RETURN_IF_ERROR(CheckOutputSparesInputs(arguments));
  const InputWatch input(arguments.tensor.inputs.front());
  ABSL_ASSIGN_OR_RETURN(TensorFile file, ReadInput(arguments.tensor));
  ABSL_RETURN_IF_ERROR(CheckTableOptionsApply(arguments.tensor, {&file.format, 1}));
  ABSL_ASSIGN_OR_RETURN(file.format, OutputFormat(arguments.tensor, file.format));
  ABSL_ASSIGN_OR_RETURN(const std::vector<NamedTensor*> chosen,
                        Select(file, arguments.tensor.tensors, *maker));
  ABSL_RETURN_IF_ERROR(CheckOutputFits(arguments, file.format, chosen.size()));
  if (file.format == FileFormat::kNpz) ABSL_RETURN_IF_ERROR(CheckCopiesFitNpz(file, chosen));
  ABSL_ASSIGN_OR_RETURN(const Connection connection, Connection::Open(arguments.connection));

  std::vector<Outcome> outcomes;
  for (ProgressBar bar; NamedTensor* tensor : chosen) {
    if (chosen.size() > 1)
      bar.Show(static_cast<double>(outcomes.size()) / static_cast<double>(chosen.size()));
    absl::StatusOr<Outcome> outcome = Convert(connection, *maker, *tensor);
    if (!outcome.ok()) {
      ABSL_RETURN_IF_ERROR(input.CheckUnchanged());
      return Prefixed(outcome.status(),
                      file.tensors.size() > 1 ? "tensor " + Quoted(tensor->name) + ": " : "");
    }
    outcomes.push_back(*std::move(outcome));
  }
  ABSL_RETURN_IF_ERROR(Write(arguments.tensor, input, file, chosen));
  (arguments.json ? PrintAsJson : PrintSummary)(outcomes, file, connection);
  return absl::OkStatus();
}

}  // namespace narrowcast::cli
