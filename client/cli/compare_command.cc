// compare, for two checkpoints or two tensor files.
#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>
#include <optional>

#include "narrowcast/checkpoint/folder/folder.h"
#include "narrowcast/checkpoint/run/compare.h"
#include "narrowcast/client/cli/comparison_report.h"
#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/report.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/reference/output_error.h"

namespace narrowcast::cli {
namespace {

using reference::TensorComparison;
using Comparisons = std::vector<TensorComparison>;
using TensorsByName = std::map<std::string, files::NamedTensor>;

absl::StatusOr<Comparisons> CompareCheckpoints(const TensorArguments& arguments,
                                               engine::Converter& converter) {
  if (HasInputOptions(arguments)) return Misuse("the options for files are not for checkpoints");
  ABSL_ASSIGN_OR_RETURN(const auto first, checkpoint::Folder::Open(arguments.inputs[0], {}));
  ABSL_ASSIGN_OR_RETURN(const auto second, checkpoint::Folder::Open(arguments.inputs[1], {}));
  std::optional<checkpoint::Calibration> calibration;
  if (!arguments.calibration.empty()) {
    ABSL_ASSIGN_OR_RETURN(calibration,
                          Prefixed(checkpoint::Calibration::Open(arguments.calibration, first),
                                   "--calibration ", files::Quoted(arguments.calibration),
                                   ", which must be for the first checkpoint: "));
  }
  ProgressBar bar;
  return checkpoint::Compare(first, second, calibration ? &*calibration : nullptr, converter,
                             [&](double share) { bar.Show(share); });
}

absl::StatusOr<TensorsByName> ReadTensors(TensorArguments arguments, size_t which,
                                          files::FileFormat& format) {
  arguments.inputs = {arguments.inputs[which]};
  ABSL_ASSIGN_OR_RETURN(files::TensorFile file, ReadInput(arguments, /*states_own_type=*/true));
  format = file.format;
  TensorsByName tensors;
  for (const files::NamedTensor& tensor : file.tensors) tensors[tensor.name] = tensor;
  return tensors;
}

// It is for whichever file does not state its type.
absl::Status CheckFromApplies(const std::string& from, const TensorsByName& first,
                              const TensorsByName& second) {
  if (from.empty()) return absl::OkStatus();
  const auto fits = [type = *ParseDataType(from)](const auto& named) {
    return named.second.type == type;
  };
  if (std::ranges::any_of(first, fits) || std::ranges::any_of(second, fits))
    return absl::OkStatus();
  return Misuse("--from is ", from, ", but both files say that they hold other types");
}

// As for checkpoints, a quantized tensor takes the type of its counterpart.
absl::Status Dequantize(files::NamedTensor& tensor, DataType other, engine::Converter& converter) {
  if (!IsValid(tensor.type)) return Invalid("its type cannot be compared");
  if (!tensor.exact_integers.empty()) {
    return Invalid("it mixes fractions with integers that no float64 holds; give --from");
  }
  if (!tensor.scaling) return absl::OkStatus();
  const DataType to = IsWideFloat(other) ? other : DataType::kFloat32;
  ABSL_ASSIGN_OR_RETURN(
      const engine::Result result,
      converter.Convert(
          {.operation = Operation::kDequantize,
           .input = {tensor.type, tensor.shape.empty() ? Shape{1} : tensor.shape, tensor.data},
           .to = to,
           .scaling = *tensor.scaling}));
  tensor.type = to;
  tensor.data = result.output.data;
  return absl::OkStatus();
}

absl::Status CompareTensors(files::NamedTensor a, files::NamedTensor b,
                            const std::optional<engine::Tensor>& importance,
                            engine::Converter& converter, TensorComparison& comparison) {
  ABSL_RETURN_IF_ERROR(Dequantize(a, b.type, converter));
  ABSL_RETURN_IF_ERROR(Dequantize(b, a.type, converter));
  const char* const first = a.data.Flatten().data();
  const char* const second = b.data.Flatten().data();
  if (importance) {
    ABSL_ASSIGN_OR_RETURN(auto outputs, reference::OutputError::For(
                                            *importance, a.shape.empty() ? 1 : a.shape.back()));
    ABSL_RETURN_IF_ERROR(outputs.Add(a.type, first, b.type, second, a.elements()));
    comparison.output_error = outputs.Result();
  }
  return comparison.difference.Add(a.type, first, b.type, second, 0, a.elements());
}

absl::StatusOr<Comparisons> CompareFiles(const TensorArguments& arguments,
                                         engine::Converter& converter) {
  std::array<files::FileFormat, 2> formats{};
  ABSL_ASSIGN_OR_RETURN(const TensorsByName first, ReadTensors(arguments, 0, formats[0]));
  ABSL_ASSIGN_OR_RETURN(TensorsByName second, ReadTensors(arguments, 1, formats[1]));
  ABSL_RETURN_IF_ERROR(CheckTableOptionsApply(arguments, formats));
  ABSL_RETURN_IF_ERROR(CheckFromApplies(arguments.from, first, second));
  std::optional<engine::Tensor> importance;
  if (!arguments.calibration.empty()) {
    ABSL_ASSIGN_OR_RETURN(
        importance, ReadOptionTensor("--calibration", arguments.calibration, DataType::kFloat32));
  }
  // Most formats have no name for their one tensor.
  if (first.size() == 1 && second.size() == 1) {
    second = {{first.begin()->first, second.begin()->second}};
  }
  TensorsByName all = first;
  all.insert(second.begin(), second.end());
  Comparisons comparisons;
  for (const auto& [name, tensor] : all) {
    const std::string mismatch =
        reference::ShapeMismatch(first.contains(name) ? &tensor.shape : nullptr,
                                 second.contains(name) ? &second.at(name).shape : nullptr);
    TensorComparison& comparison = comparisons.emplace_back(name, tensor.shape, mismatch);
    if (!mismatch.empty()) continue;
    ABSL_RETURN_IF_ERROR(
        Prefixed(CompareTensors(tensor, second.at(name), importance, converter, comparison),
                 "tensor ", files::Quoted(name), ": "));
  }
  return comparisons;
}

}  // namespace

absl::StatusOr<bool> RunCompareCommand(const Arguments& arguments) {
  const std::vector<std::string>& paths = arguments.tensor.inputs;
  int folders = 0;
  for (const std::string& path : paths) {
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (error && path != "-") {
      return absl::ErrnoToStatus(error.value(), "cannot open " + files::Quoted(path));
    }
    folders += std::filesystem::is_directory(status) ? 1 : 0;
  }
  if (folders == 1) return Invalid("give two checkpoint folders or two files, not one of each");
  ABSL_ASSIGN_OR_RETURN(const Connection connection,
                        Connection::Open(arguments.connection, folders > 0 ? 1 : 0));
  const absl::StatusOr<Comparisons> comparisons =
      folders > 0 ? CompareCheckpoints(arguments.tensor, *connection.converter)
                  : CompareFiles(arguments.tensor, *connection.converter);
  if (!comparisons.ok()) return connection.Explain(comparisons.status());
  const ComparisonReport report(*comparisons);
  if (arguments.json) {
    PrintJson(report.ToJson());
  } else {
    report.Print(std::cout);
  }
  return report.same();
}

}  // namespace narrowcast::cli
