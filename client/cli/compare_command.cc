// compare, for two checkpoints or two tensor files.
#include <algorithm>
#include <filesystem>
#include <iostream>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "narrowcast/client/checkpoint/compare.h"
#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/report.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cli {
namespace {

using files::TensorComparison;
using Comparisons = std::vector<TensorComparison>;
using TensorsByName = std::map<std::string, files::NamedTensor>;

absl::StatusOr<Comparisons> CompareCheckpoints(const std::vector<std::string>& paths,
                                               engine::Converter& converter) {
  ABSL_ASSIGN_OR_RETURN(const auto first, checkpoint::Source::Open(paths[0], {}));
  ABSL_ASSIGN_OR_RETURN(const auto second, checkpoint::Source::Open(paths[1], {}));
  ProgressBar bar;
  return checkpoint::Compare(first, second, converter, [&](double share) { bar.Show(share); });
}

absl::StatusOr<TensorsByName> ReadTensors(TensorArguments arguments, size_t which) {
  arguments.inputs = {arguments.inputs[which]};
  ABSL_ASSIGN_OR_RETURN(files::TensorFile file, ReadInput(arguments, /*states_own_type=*/true));
  TensorsByName tensors;
  for (const files::NamedTensor& tensor : file.tensors) tensors[tensor.name] = tensor;
  return tensors;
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
                            engine::Converter& converter, files::Difference& difference) {
  NARROWCAST_RETURN_IF_ERROR(Dequantize(a, b.type, converter));
  NARROWCAST_RETURN_IF_ERROR(Dequantize(b, a.type, converter));
  return difference.Add(a.type, a.data.Flatten().data(), b.type, b.data.Flatten().data(), 0,
                        a.elements());
}

absl::StatusOr<Comparisons> CompareFiles(const TensorArguments& arguments,
                                         engine::Converter& converter) {
  ABSL_ASSIGN_OR_RETURN(const TensorsByName first, ReadTensors(arguments, 0));
  ABSL_ASSIGN_OR_RETURN(TensorsByName second, ReadTensors(arguments, 1));
  // Most formats have no name for their one tensor.
  if (first.size() == 1 && second.size() == 1) {
    second = {{first.begin()->first, second.begin()->second}};
  }
  TensorsByName all = first;
  all.insert(second.begin(), second.end());
  Comparisons comparisons;
  for (const auto& [name, tensor] : all) {
    const std::string mismatch =
        files::ShapeMismatch(first.contains(name) ? &tensor.shape : nullptr,
                             second.contains(name) ? &second.at(name).shape : nullptr);
    files::Difference& difference =
        comparisons.emplace_back(name, tensor.shape, mismatch).difference;
    if (!mismatch.empty()) continue;
    NARROWCAST_RETURN_IF_ERROR(
        Prefixed(CompareTensors(tensor, second.at(name), converter, difference), "tensor ",
                 files::Quoted(name), ": "));
  }
  return comparisons;
}

void PrintComparisons(const Comparisons& comparisons) {
  Table differing = {{"tensor", "differing", "SNR", "largest error", "first difference"}};
  Table mismatched;
  for (const auto& [name, shape, mismatch, difference] : comparisons) {
    if (!mismatch.empty()) mismatched.push_back({name, mismatch});
    if (!difference.example) continue;
    const auto& [index, first, second] = *difference.example;
    differing.push_back({name, absl::StrCat(difference.differing, " of ", difference.elements),
                         absl::StrFormat("%.1f dB", difference.error.snr_db()),
                         absl::StrFormat("%.4g", difference.error.max_abs_error),
                         absl::StrCat("at ", index, ": ", first, " and ", second)});
  }
  if (differing.size() > 1) PrintTable(std::cout, differing);
  PrintTable(std::cout, mismatched);
  std::cout << "Tensors: " << std::ranges::count_if(comparisons, &TensorComparison::same)
            << " the same, " << differing.size() - 1 << " different, " << mismatched.size()
            << " missing or of another shape.\n";
}

void PrintComparisonsAsJson(const Comparisons& comparisons, bool same) {
  files::Json json = {{"same", same}, {"tensors", files::Json::array()}};
  for (const TensorComparison& comparison : comparisons) {
    const auto& [name, shape, mismatch, difference] = comparison;
    files::Json& entry = json["tensors"].emplace_back(
        files::Json{{"name", name}, {"shape", shape}, {"same", comparison.same()}});
    if (!mismatch.empty()) {
      entry["mismatch"] = mismatch;
      continue;
    }
    entry["differing"] = difference.differing;
    entry["max_abs_error"] = difference.error.max_abs_error;
    entry["snr_db"] = difference.error.snr_db();
    if (!difference.example) continue;
    const auto& [index, first, second] = *difference.example;
    entry["first_difference"] = {{"index", index}, {"first", first}, {"second", second}};
  }
  PrintJson(json);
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
      folders > 0 ? CompareCheckpoints(paths, *connection.converter)
                  : CompareFiles(arguments.tensor, *connection.converter);
  if (!comparisons.ok()) return connection.Explain(comparisons.status());
  const bool same = std::ranges::all_of(*comparisons, &TensorComparison::same);
  if (arguments.json) {
    PrintComparisonsAsJson(*comparisons, same);
  } else {
    PrintComparisons(*comparisons);
  }
  return same;
}

}  // namespace narrowcast::cli
