#include "narrowcast/checkpoint/folder/summary.h"

#include <cmath>

#include "absl/strings/strip.h"
#include "narrowcast/kernels/names.h"

namespace narrowcast::checkpoint {

NLOHMANN_JSON_SERIALIZE_ENUM(Skip::Cause, {{Skip::Cause::kOther, "other"},
                                           {Skip::Cause::kNormOrEmbedding, "norm-or-embedding"},
                                           {Skip::Cause::kNotForLoaders, "not-for-loaders"},
                                           {Skip::Cause::kUnlessIncluded, "unless-included"},
                                           {Skip::Cause::kUnusualName, "unusual-name"},
                                           {Skip::Cause::kStackedExperts, "stacked-experts"}})

StepSize::StepSize(const Step& step) {
  for (const TensorInfo& component : step.output.tensors) after += component.bytes;
  for (const Part& part : step.input.parts) {
    const auto& [encoding, window, transposed] = part.matrix;
    if (encoding->rows == 0) continue;
    const double share = static_cast<double>(window.rows * window.columns) /
                         static_cast<double>(encoding->rows * encoding->columns);
    for (const TensorInfo& component : encoding->tensors) {
      before += share * static_cast<double>(component.bytes);
    }
  }
}

std::string_view LayerName(const Step& step) {
  return absl::StripSuffix(step.input.name, kWeightSuffix);
}

files::Json ToJson(const Summary& summary) {
  using files::Json;
  Json json = {{"dry_run", summary.rewritten.where.empty()},
               {"where", summary.rewritten.where},
               {"seconds", absl::ToDoubleSeconds(summary.rewritten.elapsed)},
               {"resumed_tensors", summary.rewritten.resumed_steps},
               {"notes", summary.plan.notes},
               {"loaders", Json::array()},
               {"copied_files", summary.source.other_files},
               {"copied_file_bytes", summary.source.other_bytes},
               {"left_out_files", summary.source.left_out},
               {"layers", Json::array()},
               {"skipped", Json::array()}};
  for (const Loader loader : summary.plan.loaders) json["loaders"].push_back(NameOf(loader).key);
  double before = 0;
  int64_t after = 0;
  for (int64_t index = 0; index < std::ssize(summary.plan.steps); ++index) {
    const Step& step = summary.plan.steps[index];
    const StepSize size(step);
    before += size.before;
    after += size.after;
    if (step.IsCopy() || step.constant) continue;
    Json& layer = json["layers"].emplace_back(
        Json{{"name", LayerName(step)},
             {"shape", step.input.shape},
             {"scheme", step.scheme ? step.scheme->name : Name(step.output.type)}});
    const auto result = summary.rewritten.results.find(index);
    if (!step.scheme || !step.rounded.empty() || result == summary.rewritten.results.end())
      continue;
    layer["snr_db"] = result->second.snr_db();
    layer["max_abs_error"] = result->second.max_abs_error;
  }
  for (const auto& [name, why] : summary.plan.skipped) {
    json["skipped"].push_back({{"name", name}, {"reason", why.reason}, {"cause", why.cause}});
  }
  json["bytes_before"] = std::llround(before);
  json["bytes_after"] = after;
  return json;
}

}  // namespace narrowcast::checkpoint
