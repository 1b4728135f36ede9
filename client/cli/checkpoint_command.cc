// quantize and dequantize, for a checkpoint folder.
#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "narrowcast/client/checkpoint/layout.h"
#include "narrowcast/client/checkpoint/rewrite.h"
#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/report.h"
#include "narrowcast/client/cli/tensor_io.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::cli {
namespace {

using checkpoint::Plan;
using checkpoint::Source;
using checkpoint::Step;
using files::Json;

struct Summary {
  const Source& source;
  const Plan& plan;
  checkpoint::Rewritten rewritten;
  std::string where;  // Empty for a dry run.
  absl::Duration elapsed;
};

struct Sizes {
  int64_t tensors = 0;
  int64_t before = 0;
  int64_t after = 0;

  void Add(const Step& step) {
    ++tensors;
    for (const auto* input : {step.input, step.scale, step.global_scale})
      before += input == nullptr ? 0 : input->bytes;
    for (const files::SafetensorsEntry& output : step.outputs) after += output.bytes;
  }
  std::vector<std::string> Row(std::string label) const {
    return {std::move(label), absl::StrCat(tensors), HumanBytes(before), HumanBytes(after)};
  }
};

absl::Status CheckOptions(const TensorArguments& arguments) {
  if (arguments.operation == Operation::kCast) {
    return Invalid(files::Quoted(arguments.inputs[0]),
                   " is a folder; convert takes a file, and quantize a checkpoint");
  }
  const bool quantize = arguments.operation == Operation::kQuantize;
  const bool for_files =
      !absl::StrCat(arguments.from, arguments.rounding, arguments.overflow, arguments.shape,
                    arguments.input_format, arguments.output_format, arguments.block,
                    arguments.scale_dtype, arguments.scale, arguments.zero_point,
                    arguments.global_scale, arguments.range, quantize ? arguments.to : "")
           .empty();
  if (for_files || !arguments.tensors.empty()) {
    return Invalid("a checkpoint takes only ",
                   quantize ? "--scheme, --rule, --ignore, --include" : "--to", " and --dry-run");
  }
  if (!arguments.dry_run && WritesToStandardOutput(arguments))
    return Invalid("give the output folder with -o");
  return arguments.output.empty() ? absl::OkStatus()
                                  : checkpoint::Workspace::CheckUsable(arguments.output);
}

absl::StatusOr<Plan> MakePlan(const Source& source, const TensorArguments& arguments) {
  if (arguments.operation == Operation::kDequantize) {
    DataType to = DataType::kBfloat16;
    NARROWCAST_RETURN_IF_ERROR(ParseOption("--to", arguments.to, ParseDataType, to));
    return checkpoint::PlanDequantize(source, to);
  }
  absl::StatusOr<Scheme> scheme = checkpoint::FindCheckpointScheme(arguments.scheme);
  if (!scheme.ok()) return scheme.status();
  const ScaleRule usual = scheme->rule;
  NARROWCAST_RETURN_IF_ERROR(ParseOption("--rule", arguments.rule, ParseScaleRule, scheme->rule));
  if (scheme->rule != usual && !(IsMx(usual) && IsMx(scheme->rule))) {
    return Invalid("--rule ", Name(scheme->rule), " does not fit ", scheme->name);
  }
  return checkpoint::PlanQuantize(source, {*scheme, arguments.ignore, arguments.include});
}

// Layers that differ only in their numbers share a row.
void PrintLayers(std::string_view title, const std::vector<checkpoint::Skipped>& layers) {
  static const LazyRE2 kNumber{R"(\.\d+\b)"};
  std::map<std::pair<std::string, std::string>, std::vector<std::string_view>> groups;
  for (const checkpoint::Skipped& layer : layers) {
    std::string pattern = layer.name;
    RE2::GlobalReplace(&pattern, *kNumber, ".*");
    groups[{layer.reason, pattern}].push_back(layer.name);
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
    if (step.kind != Step::Kind::kQuantize) continue;
    rows.insert({error.snr_db(),
                 {step.module, absl::StrFormat("%.1f dB", error.snr_db()),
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
    total.Add(step);
    (step.kind == Step::Kind::kCopy ? copied : converted).Add(step);
    if (step.kind != Step::Kind::kCopy) planned.push_back({step.module, ShapeToString(step.shape)});
  }
  if (summary.where.empty()) {
    std::cout << "Dry run: nothing was written.\n";
    PrintLayers("To convert", planned);
  } else {
    std::cout << absl::StrFormat("Converted on %s in %.1f s.\n", summary.where,
                                 absl::ToDoubleSeconds(summary.elapsed));
  }
  PrintLayers("Skipped", summary.plan.skipped);
  std::cout << "\nSize\n";
  PrintTable(std::cout, {{"", "tensors", "before", "after"},
                         converted.Row("converted"),
                         copied.Row("copied"),
                         total.Row("total")});
  PrintWorstLayers(summary);
  if (summary.rewritten.resumed_steps > 0) {
    std::cout << "note: " << summary.rewritten.resumed_steps
              << " tensors were done by an interrupted run\n";
  }
  if (!summary.source.other_weights.empty()) {
    const auto append = [](std::string* out, const std::filesystem::path& path) {
      *out += files::Printable(path.string());
    };
    std::cout << "note: weights in other files are left out: "
              << absl::StrJoin(summary.source.other_weights, ", ", append) << '\n';
  }
  for (const std::string& note : summary.plan.notes) std::cout << "note: " << note << '\n';
}

void PrintAsJson(const Summary& summary) {
  Json json = {{"dry_run", summary.where.empty()},
               {"where", summary.where},
               {"seconds", absl::ToDoubleSeconds(summary.elapsed)},
               {"resumed_tensors", summary.rewritten.resumed_steps},
               {"notes", summary.plan.notes},
               {"copied_files", summary.source.other_files},
               {"left_out_files", summary.source.other_weights},
               {"layers", Json::array()},
               {"skipped", Json::array()}};
  Sizes total;
  for (int64_t index = 0; index < std::ssize(summary.plan.steps); ++index) {
    const Step& step = summary.plan.steps[index];
    total.Add(step);
    if (step.kind == Step::Kind::kCopy) continue;
    Json& layer = json["layers"].emplace_back(Json{{"name", step.module}, {"shape", step.shape}});
    const auto result = summary.rewritten.results.find(index);
    if (step.kind != Step::Kind::kQuantize || result == summary.rewritten.results.end()) continue;
    layer["snr_db"] = result->second.snr_db();
    layer["max_abs_error"] = result->second.max_abs_error;
  }
  for (const auto& [name, reason] : summary.plan.skipped)
    json["skipped"].push_back({{"name", name}, {"reason", reason}});
  json["bytes_before"] = total.before;
  json["bytes_after"] = total.after;
  std::cout << files::Dump(json, 2) << '\n';
}

absl::Status Rewrite(const Arguments& arguments, Summary& summary) {
  const absl::Time start = absl::Now();
  // The rewrite's own threads keep the cores busy.
  const absl::StatusOr<Connection> connection = Connection::Open(arguments.connection, 1);
  if (!connection.ok()) return connection.status();
  const absl::StatusOr<std::string> devices = connection->converter->DeviceNames();
  if (!devices.ok()) return connection->Explain(devices.status());
  ProgressBar bar;
  // More than there are cores, since each waits in turn for the disk and for the converter.
  absl::StatusOr<checkpoint::Rewritten> rewritten =
      checkpoint::Rewrite(summary.source, summary.plan,
                          {.output = arguments.tensor.output,
                           .threads = std::min(2 * UsableCores(), 16),
                           .converter = connection->converter.get(),
                           .on_progress = [&](double share) { bar.Show(share); }});
  if (!rewritten.ok()) return connection->Explain(rewritten.status());
  summary.rewritten = *std::move(rewritten);
  summary.where = connection->Where(*devices);
  summary.elapsed = absl::Now() - start;
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCheckpointCommand(const Arguments& arguments) {
  NARROWCAST_RETURN_IF_ERROR(CheckOptions(arguments.tensor));
  const absl::StatusOr<Source> source =
      Source::Open(arguments.tensor.inputs[0], arguments.tensor.output);
  if (!source.ok()) return source.status();
  const absl::StatusOr<Plan> plan = MakePlan(*source, arguments.tensor);
  if (!plan.ok()) return plan.status();
  Summary summary{*source, *plan};
  if (!arguments.tensor.dry_run) NARROWCAST_RETURN_IF_ERROR(Rewrite(arguments, summary));
  (arguments.json ? PrintAsJson : Print)(summary);
  return absl::OkStatus();
}

}  // namespace narrowcast::cli
