// convert, quantize and dequantize, for a checkpoint folder.
#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/checkpoint/folder/summary.h"
#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/report.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::cli {
namespace {

using checkpoint::Folder;
using checkpoint::Plan;
using checkpoint::Step;
using checkpoint::Summary;

struct Sizes {
  int64_t tensors = 0;
  double before = 0;
  int64_t after = 0;

  void Add(const checkpoint::StepSize& size) {
    ++tensors;
    before += size.before;
    after += size.after;
  }
  std::vector<std::string> Row(std::string label) const {
    return {std::move(label), absl::StrCat(tensors), HumanBytes(std::llround(before)),
            HumanBytes(after)};
  }
};

// As a POSIX shell reads it back.
std::string ShellWord(std::string_view word) {
  static const LazyRE2 kPlain{R"([\w@%+=:,./-]+)"};
  if (RE2::FullMatch(word, *kPlain)) return std::string(word);
  const std::string printable = files::Printable(word);
  if (printable == word) return "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'";
  return "$'" + absl::StrReplaceAll(printable, {{"'", R"(\')"}}) + "'";
}

// The command that was typed, with `options` in place of its own.
std::string CommandFor(const TensorArguments& arguments,
                       const checkpoint::QuantizeOptions& options) {
  std::string command = "narrowcast quantize " + ShellWord(arguments.inputs[0]);
  const auto add = [&](std::string_view flag, const std::vector<std::string>& values) {
    for (const std::string& value : values) {
      if (!value.empty()) absl::StrAppend(&command, " ", flag, " ", ShellWord(value));
    }
  };
  add("-o", {arguments.output});
  add("--scheme", options.schemes);
  add("--rule", {options.rule});
  add("--ignore", options.ignore);
  add("--include", options.include);
  add("--calibration", {options.calibration});
  add("--dtype", {options.dtype});
  add("--for", options.loaders);
  for (const auto& [flag, given] : {std::pair(" --weights-only", options.weights_only),
                                    {" --search", options.search},
                                    {" --untested", options.untested},
                                    {" --dry-run", arguments.dry_run}}) {
    if (given) command += flag;
  }
  return command;
}

absl::StatusOr<DataType> OutputType(const TensorArguments& arguments) {
  DataType to = DataType::kBfloat16;
  ABSL_RETURN_IF_ERROR(ParseOption("--to", arguments.to, ParseDataType, to));
  return to;
}

absl::StatusOr<Plan> MakePlan(const Folder& source, const TensorArguments& arguments) {
  if (arguments.operation == Operation::kQuantize) {
    return checkpoint::PlanQuantize(
        source, arguments, [&](const auto& options) { return CommandFor(arguments, options); });
  }
  ABSL_ASSIGN_OR_RETURN(const DataType to, OutputType(arguments));
  return arguments.operation == Operation::kCast ? checkpoint::PlanConvert(source, to)
                                                 : checkpoint::PlanDequantize(source, to);
}

// Layers that differ only in their numbers share a row.
void PrintLayers(std::string_view title, const std::vector<checkpoint::Skipped>& layers) {
  static const LazyRE2 kNumber{R"(\.\d+\b)"};
  std::map<std::pair<std::string, std::string>, std::vector<std::string_view>> groups;
  for (const checkpoint::Skipped& layer : layers) {
    std::string pattern = layer.name;
    RE2::GlobalReplace(&pattern, *kNumber, ".*");
    groups[{layer.why.reason, pattern}].push_back(layer.name);
  }
  Table table;
  for (const auto& [key, names] : groups) {
    table.push_back({names.size() == 1 ? std::string(names[0])
                                       : absl::StrCat(key.second, " (", names.size(), ")"),
                     key.first});
  }
  if (!table.empty()) std::cout << '\n' << title << '\n';
  PrintTable(std::cout, table);
}

void PrintWorstLayers(const Summary& summary) {
  constexpr size_t kShown = 5;
  std::multimap<double, std::vector<std::string>> rows;
  for (const auto& [index, error] : summary.rewritten.results) {
    const Step& step = summary.plan.steps[index];
    if (!step.scheme) continue;
    rows.insert({error.snr_db(),
                 {std::string(LayerName(step)), absl::StrFormat("%.1f dB", error.snr_db()),
                  absl::StrFormat("%.4g", error.max_abs_error)}});
  }
  if (rows.empty()) return;
  Table table = {{"layer", "SNR", "largest error"}};
  for (auto row = rows.begin(); row != rows.end() && table.size() <= kShown; ++row)
    table.push_back(row->second);
  std::cout << "\nWorst layers\n";
  PrintTable(std::cout, table);
}

void Print(const Summary& summary) {
  Sizes converted;
  Sizes copied;
  Sizes total;
  std::vector<checkpoint::Skipped> planned;
  for (const Step& step : summary.plan.steps) {
    const checkpoint::StepSize size(step);
    total.Add(size);
    (step.IsCopy() ? copied : converted).Add(size);
    if (step.IsCopy()) continue;
    planned.push_back({std::string(LayerName(step)),
                       {absl::StrCat(step.scheme ? step.scheme->Label() : Name(step.output.type),
                                     " ", ShapeToString(step.input.shape))}});
  }
  if (summary.rewritten.where.empty()) {
    std::cout << "Dry run: nothing was written.\n";
    PrintLayers("To convert", planned);
  } else {
    std::cout << absl::StrFormat("Converted on %s in %.1f s.\n", summary.rewritten.where,
                                 absl::ToDoubleSeconds(summary.rewritten.elapsed));
  }
  const Folder& source = summary.source;
  total.before += static_cast<double>(source.other_bytes);
  total.after += source.other_bytes;
  const std::string others = HumanBytes(source.other_bytes);
  PrintLayers("Skipped", summary.plan.skipped);
  std::cout << "\nSize\n";
  PrintTable(std::cout, {{"", "tensors", "before", "after"},
                         converted.Row("converted"),
                         copied.Row("copied"),
                         {"other files", "", others, others},
                         total.Row("total")});
  PrintWorstLayers(summary);
  if (summary.rewritten.resumed_steps > 0) {
    std::cout << "note: " << summary.rewritten.resumed_steps
              << " tensors were done by an interrupted run\n";
  }
  if (!source.left_out.empty()) {
    const auto append = [](std::string* out, const std::filesystem::path& path) {
      *out += files::Printable(path.string());
    };
    std::cout << "note: these hold or describe the weights as they were, and are left out: "
              << absl::StrJoin(source.left_out, ", ", append) << '\n';
  }
  for (const std::string& note : summary.plan.notes) std::cout << "note: " << note << '\n';
}

absl::Status Rewrite(const Arguments& arguments, Summary& summary) {
  ABSL_ASSIGN_OR_RETURN(const Connection connection, Connection::Open(arguments.connection, 1));
  ProgressBar bar;
  const auto show = [&](double share) {
    bar.Show(share);
    return true;
  };
  auto rewritten = checkpoint::Rewrite(summary.source, summary.plan,
                                       {arguments.tensor.output, connection.converter.get(), show});
  if (!rewritten.ok()) return connection.Explain(rewritten.status());
  summary.rewritten = *std::move(rewritten);
  summary.rewritten.where = connection.Where(summary.rewritten.where);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCheckpointOptions(const TensorArguments& arguments) {
  if (arguments.inputs.size() > 1) {
    return Invalid("give one checkpoint, not both ", files::Quoted(arguments.inputs[0]), " and ",
                   files::Quoted(arguments.inputs[1]),
                   "; for several patterns, repeat --ignore or --include before each");
  }
  const bool quantize = arguments.operation == Operation::kQuantize;
  const bool for_files =
      !absl::StrCat(arguments.seed, arguments.output_format, arguments.block, arguments.scale_dtype,
                    arguments.scale, arguments.zero_point, arguments.global_scale, arguments.range,
                    quantize ? arguments.to : "")
           .empty();
  if (for_files || arguments.modes || HasInputOptions(arguments) || !arguments.tensors.empty()) {
    return Invalid("a checkpoint takes only ",
                   quantize ? "--scheme, --rule, --search and the options for checkpoints"
                            : "--to and --dry-run");
  }
  if (!arguments.dry_run && WritesToStandardOutput(arguments)) {
    return Invalid("give the output folder with -o");
  }
  return quantize ? ParseSchemes(arguments).status() : OutputType(arguments).status();
}

absl::Status RunCheckpointCommand(const Arguments& arguments) {
  const TensorArguments& tensor = arguments.tensor;
  if (!tensor.output.empty())
    ABSL_RETURN_IF_ERROR(checkpoint::Workspace::CheckUsable(tensor.output));
  ABSL_ASSIGN_OR_RETURN(const Folder source, Folder::Open(tensor.inputs[0], tensor.output));
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(source, tensor));
  Summary summary{source, plan};
  if (!tensor.dry_run) ABSL_RETURN_IF_ERROR(Rewrite(arguments, summary));
  if (arguments.json) {
    PrintJson(ToJson(summary));
  } else {
    Print(summary);
  }
  return absl::OkStatus();
}

}  // namespace narrowcast::cli
