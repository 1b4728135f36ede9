#include "narrowcast/client/cli/comparison_report.h"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "narrowcast/client/cli/report.h"

namespace narrowcast::cli {
namespace {

constexpr std::string_view kValuesOnly =
    "this is the error of the values only. Calibration raises a weight's error on purpose, to "
    "lower "
    "that of its layer's outputs, which --calibration FILE shows";

std::string Decibels(double snr) { return absl::StrFormat("%.1f dB", snr); }

}  // namespace

ComparisonReport::ComparisonReport(std::span<const reference::TensorComparison> tensors)
    : tensors_(tensors) {
  for (const auto& [name, shape, mismatch, difference, outputs] : tensors_) {
    if (difference.differing == 0) continue;
    overall_.Merge(difference);
    if (!outputs || outputs->signal_energy == 0) continue;
    relative_output_noise_ += outputs->noise_energy / outputs->signal_energy;
    ++output_layers_;
  }
}

bool ComparisonReport::same() const {
  return std::ranges::all_of(tensors_, &reference::TensorComparison::same);
}

std::optional<double> ComparisonReport::OutputSnr() const {
  if (output_layers_ == 0) return std::nullopt;
  return -10 * std::log10(relative_output_noise_ / static_cast<double>(output_layers_));
}

void ComparisonReport::Print(std::ostream& out) const {
  const std::optional<double> output_snr = OutputSnr();
  Table differing;
  Table mismatched;
  const auto add_row = [&](std::vector<std::string> row, std::string of_outputs) {
    if (output_snr) row.insert(row.begin() + 2, std::move(of_outputs));
    differing.push_back(std::move(row));
  };
  add_row({"tensor", "differing", "SNR", "largest error", "first difference"}, "output SNR");
  for (const auto& [name, shape, mismatch, difference, outputs] : tensors_) {
    if (!mismatch.empty()) mismatched.push_back({name, mismatch});
    if (!difference.example) continue;
    const auto& [index, first, second] = *difference.example;
    add_row({name, absl::StrCat(difference.differing, " of ", difference.elements),
             Decibels(difference.error.snr_db()),
             absl::StrFormat("%.4g", difference.error.max_abs_error),
             absl::StrCat("at ", index, ": ", first, " and ", second)},
            outputs ? Decibels(outputs->snr_db()) : "-");
  }
  if (differing.size() > 1) PrintTable(out, differing);
  PrintTable(out, mismatched);
  out << "Tensors: " << std::ranges::count_if(tensors_, &reference::TensorComparison::same)
      << " the same, " << differing.size() - 1 << " different, " << mismatched.size()
      << " missing or of another shape.\n";
  if (overall_.differing == 0) return;
  out << absl::StrFormat("Overall, of those that differ: SNR %s, largest error %.4g.\n",
                         Decibels(overall_.error.snr_db()), overall_.error.max_abs_error);
  if (output_snr) {
    out << "Overall, of the outputs of those that have moments: SNR " << Decibels(*output_snr)
        << ". Rank quantized models by this one.\n";
  } else {
    out << "note: " << kValuesOnly << '\n';
  }
}

files::Json ComparisonReport::ToJson() const {
  const auto add_figures = [](const reference::Difference& difference, files::Json& entry) {
    entry["differing"] = difference.differing;
    entry["max_abs_error"] = difference.error.max_abs_error;
    entry["snr_db"] = difference.error.snr_db();
  };
  files::Json json = {
      {"same", same()}, {"notes", files::Json::array()}, {"tensors", files::Json::array()}};
  add_figures(overall_, json["overall"]);
  if (const std::optional<double> output_snr = OutputSnr()) {
    json["overall"]["output_snr_db"] = *output_snr;
  } else if (overall_.differing > 0) {
    json["notes"].push_back(kValuesOnly);
  }
  for (const reference::TensorComparison& comparison : tensors_) {
    const auto& [name, shape, mismatch, difference, outputs] = comparison;
    files::Json& entry = json["tensors"].emplace_back(
        files::Json{{"name", name}, {"shape", shape}, {"same", comparison.same()}});
    if (!mismatch.empty()) {
      entry["mismatch"] = mismatch;
      continue;
    }
    add_figures(difference, entry);
    if (outputs) entry["output_snr_db"] = outputs->snr_db();
    if (!difference.example) continue;
    const auto& [index, first, second] = *difference.example;
    entry["first_difference"] = {{"index", index}, {"first", first}, {"second", second}};
  }
  return json;
}

}  // namespace narrowcast::cli
