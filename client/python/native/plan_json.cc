#include "narrowcast/client/python/native/plan_json.h"

#include "narrowcast/checkpoint/model/run_time_scales.h"
#include "narrowcast/kernels/names.h"

namespace narrowcast::checkpoint {
NLOHMANN_JSON_SERIALIZE_ENUM(Layout::Content,
                             {{Layout::Content::kElements, "elements"},
                              {Layout::Content::kOffsetElements, "offset elements"},
                              {Layout::Content::kScales, "scales"},
                              {Layout::Content::kInverseGlobalScale, "inverse global scale"},
                              {Layout::Content::kShape, "shape"},
                              {Layout::Content::kOffsetZeroPoints, "offset zero points"}})
}  // namespace narrowcast::checkpoint

namespace narrowcast::python {
namespace {

using files::Json;

Json PartsOf(const checkpoint::Weight& weight) {
  Json parts = Json::array();
  for (const checkpoint::Part& part : weight.parts) {
    const auto& [encoding, window, transposed] = part.matrix;
    parts.push_back({encoding->elements().name, window.row, window.rows, window.column,
                     window.columns, transposed});
  }
  return parts;
}

Json OutputsOf(const checkpoint::Encoding& encoding) {
  Json outputs = Json::array();
  for (size_t place = 0; const files::TensorInfo& tensor : encoding.tensors) {
    const Json content =
        encoding.quantized() ? Json(encoding.layout->traits().contents.at(place++)) : Json();
    outputs.push_back(
        {tensor.name, IsValid(tensor.type) ? Name(tensor.type) : "", tensor.shape, content});
  }
  return outputs;
}

Json FormOf(const checkpoint::Step& step) {
  if (!step.scheme) return nullptr;
  const checkpoint::Encoding& output = step.output;
  return {Name(output.type), Name(step.scheme->rule),
          Json::array({output.block_rows, output.block_columns}), Name(output.scale_type),
          step.scheme->search};
}

}  // namespace

Json StepsToJson(const checkpoint::Plan& plan) {
  Json steps = Json::array();
  for (const checkpoint::Step& step : plan.steps) {
    const checkpoint::Encoding& output = step.output;
    steps.push_back({{"name", step.input.name},
                     {"matrices", output.matrix_rows == 0 ? 0 : output.rows / output.matrix_rows},
                     {"rows", output.matrix_rows},
                     {"columns", output.columns},
                     {"is_copy", step.IsCopy()},
                     {"makes_keys", checkpoint::AttentionOfKeys(step.input.name).has_value()},
                     {"parts", PartsOf(step.input)},
                     {"outputs", OutputsOf(output)},
                     {"form", FormOf(step)},
                     {"fused", step.fused},
                     {"joint", step.joint}});
  }
  return steps;
}

}  // namespace narrowcast::python
